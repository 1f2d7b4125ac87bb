// CSV, folded stacks, and the JSON trace format that Perfetto opens.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "snapshot/findings.h"
#include "snapshot/write/formats.h"

namespace npukit::snapshot {
namespace {

constexpr std::size_t kPerfettoBlocks = 20'000;
// Blocks get a process of their own, or their hundreds of rows would come before the counters.
constexpr int kPerfettoBlockPids = 10'000;

// A spreadsheet would run a cell that begins like a formula, quoted or not.
std::string csv_cell(std::string_view text) {
  std::string cell = "\"";
  const auto first = text.find_first_not_of(' ');
  if (first != text.npos && std::string_view("=+-@\t\r\n").find(text[first]) != text.npos)
    cell += '\'';
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

// For each stack, the last cells of a row.
std::vector<std::string> stack_cells(const OwnFrames& own, bool inline_stacks) {
  std::vector<std::string> cells;
  cells.reserve(own.stacks().size());
  for (StackId stack = 0; stack < own.stacks().size(); ++stack) {
    cells.push_back(
        fmt::format("{},{}{}\r\n", stack, csv_cell(own.text(stack)),
                    inline_stacks ? "," + csv_cell(own.stacks().callstack(stack)) : ""));
  }
  return cells;
}

std::string optional_cell(std::int64_t number) { return number < 0 ? "" : std::to_string(number); }
std::string event_cell(EventIndex event) {
  return optional_cell(event == kAfterTrace ? -1 : event);
}

class PerfettoDevice {
 public:
  PerfettoDevice(OutputFile& output, const Subject& subject, const History& history,
                 const std::vector<std::string>& labels)
      : output_(output),
        subject_(subject),
        history_(history),
        labels_(labels),
        trace_(history.device->trace_entries),
        timed_(!trace_.empty() && std::ranges::all_of(trace_, [](const TraceEntry& event) {
          return event.time_us >= 0;
        })) {}

  void write() {
    emit('M', 0, R"("name":"process_name","args":{{"name":"device {}{}"}})",
         history_.device->device, timed_ ? "" : " (1 us = 1 event)");
    if (trace_.empty()) counters(0, history_.at_end);
    subject_.for_each_event(history_, [&](const TraceEntry& event, const Totals& totals) {
      counters(time_of(event.idx), totals);
      if (history_.block_of(event.idx) != nullptr) return;
      emit('i', time_of(event.idx),
           R"("s":"p","name":{},"args":{{"event":{},"size":{},"frame":{}}})",
           json_text(event.action_name(history_.tables())), event.idx, event.size,
           labels_[event.frames]);
    });
    for (const Annotation& note : subject_.file.annotations) {
      if (timed_ && note.device == history_.device->device)
        emit(note.start ? 'B' : 'E', note.time_us, R"("name":{})", json_text(note.name));
    }
    largest_blocks();
  }

 private:
  template <typename... Args>
  void emit(char phase, std::int64_t time, fmt::format_string<Args...> fields, Args&&... args) {
    output_.print(",\n{{\"ph\":\"{0}\",\"pid\":{1},\"tid\":{1},\"ts\":{2},{3}}}", phase, pid_, time,
                  fmt::format(fields, std::forward<Args>(args)...));
  }

  [[nodiscard]] std::int64_t time_of(EventIndex event) const {
    event = std::max(std::min(event, history_.end() - 1), 0);
    return timed_ ? trace_[static_cast<std::size_t>(event)].time_us : event;
  }

  void counters(std::int64_t time, const Totals& totals) {
    if (std::exchange(shown_, totals) == totals) return;
    emit('C', time, R"("name":"memory","args":{{"reserved":{},"allocated":{},"active":{}}})",
         totals.reserved, totals.allocated, totals.active);
  }

  void largest_blocks() {
    pid_ += kPerfettoBlockPids;
    emit('M', 0, R"("name":"process_name","args":{{"name":"device {} blocks"}})",
         history_.device->device);
    std::vector<BlockLife> blocks(std::min(history_.blocks.size(), kPerfettoBlocks));
    std::ranges::partial_sort_copy(history_.blocks, blocks, std::greater(), &BlockLife::size,
                                   &BlockLife::size);
    for (std::size_t id = 0; id < blocks.size(); ++id) {
      const BlockLife& block = blocks[id];
      const std::string common = fmt::format(R"("cat":"block","id2":{{"local":"{:#x}"}},"name":{})",
                                             id + 1, labels_[block.frames]);
      emit('b', time_of(block.life.born), R"({},"args":{{"size":{},"address":"{:#x}"}})", common,
           block.size, block.address);
      emit('e', time_of(block.life.died), "{}", common);
    }
  }

  OutputFile& output_;
  const Subject& subject_;
  const History& history_;
  const std::vector<std::string>& labels_;
  const std::deque<TraceEntry>& trace_;
  bool timed_;
  int pid_ = history_.device->device + 1;  // Perfetto keeps process 0 for the kernel.
  std::optional<Totals> shown_;
};

}  // namespace

void write_events_csv(OutputFile& output, const Subject& subject, bool inline_stacks) {
  const std::vector<std::string> stacks = stack_cells(subject.own, inline_stacks);
  output.print(
      "device,event,action,address,size,stream,time_us,allocated,active,reserved,stack,frame{}\r\n",
      inline_stacks ? ",callstack" : "");
  for (const History& history : subject.histories) {
    subject.for_each_event(history, [&](const TraceEntry& event, const Totals& totals) {
      const std::string_view action = event.action_name(history.tables());
      output.print("{},{},{},{},{},{},{},{},{},{},{}", history.device->device, event.idx,
                   event.action == Action::Unknown ? csv_cell(action) : std::string(action),
                   optional_cell(event.addr), event.size, event.stream,
                   optional_cell(event.time_us), totals.allocated, totals.active, totals.reserved,
                   stacks[event.frames]);
    });
  }
}

void write_blocks_csv(OutputFile& output, const Subject& subject, bool inline_stacks) {
  const std::vector<std::string> stacks = stack_cells(subject.own, inline_stacks);
  output.print("device,address,size,requested_size,stream,alloc_event,free_event,stack,frame{}\r\n",
               inline_stacks ? ",callstack" : "");
  for (const History& history : subject.histories) {
    std::vector<BlockLife> blocks = history.blocks;
    std::ranges::stable_sort(blocks, {}, [](const BlockLife& block) { return block.life.born; });
    for (const BlockLife& block : blocks) {
      output.print("{},{},{},{},{},{},{},{}", history.device->device, block.address, block.size,
                   block.requested_size, block.stream, event_cell(block.life.born),
                   event_cell(block.life.died), stacks[block.frames]);
    }
  }
}

void write_perfetto(OutputFile& output, const Subject& subject) {
  std::vector<std::string> labels;
  labels.reserve(subject.own.stacks().size());
  for (StackId stack = 0; stack < subject.own.stacks().size(); ++stack)
    labels.push_back(json_text(subject.own.text(stack)));
  output.write(
      R"({"traceEvents":[{"ph":"M","pid":0,"name":"process_labels","args":{"labels":"npukit"}})");
  for (const History& history : subject.histories)
    PerfettoDevice(output, subject, history, labels).write();
  output.write("\n]}\n");
}

void write_folded(OutputFile& output, const DeviceSnapshot& state, const OwnFrames& own,
                  std::string_view root) {
  for (const Holder& holder : holders(state, Grouping::Stack, own)) {
    std::string line(root);
    for (const FrameId frame : std::views::reverse(own.stacks()[holder.stack])) {
      if (!line.empty()) line += ';';
      for (const char c : own.stacks().frames()[frame].text()) {
        line += c == ';' || static_cast<unsigned char>(c) < ' ' ? '_' : c;
      }
    }
    if (holder.stack == kNoStack) line += (line.empty() ? "" : ";") + holder.label;
    output.print("{} {}\n", line, holder.bytes);
  }
}

}  // namespace npukit::snapshot
