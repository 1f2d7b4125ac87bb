// The ranges that a program marked, as positions in its trace, and the memory within a range.
#include <algorithm>
#include <numeric>

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {
namespace {

// Longer names are cut, so that a name which many events share cannot multiply without bound.
constexpr std::size_t kMaxNameBytes = 256;

std::string_view shortened(std::string_view name) { return name.substr(0, kMaxNameBytes); }

// Pairs each end with the latest start of its name. Either may lie outside the trace.
class Pairing {
 public:
  Pairing(std::vector<Span>& spans, EventIndex trace_end) : spans_(spans), trace_end_(trace_end) {}

  void start(std::string_view name, EventIndex position) {
    open_[shortened(name)].push_back(spans_.size());
    spans_.push_back({.name = std::string(shortened(name)), .start = position, .end = trace_end_});
  }

  Span& end(std::string_view name, EventIndex position) {
    std::vector<std::size_t>& open = open_[shortened(name)];
    if (open.empty()) start(name, 0);
    Span& span = spans_[open.back()];
    open.pop_back();
    span.end = position;
    return span;
  }

 private:
  std::vector<Span>& spans_;
  EventIndex trace_end_;
  std::unordered_map<std::string_view, std::vector<std::size_t>> open_;
};

// record_function's ranges have only times.
void add_timed_ranges(const History& history, std::vector<Span>& spans) {
  std::vector<const Annotation*> marks;
  for (const Annotation& mark : history.file->annotations) {
    if (mark.device == history.device->device || history.device->device == kHost)
      marks.push_back(&mark);
  }
  std::ranges::stable_sort(marks, {}, &Annotation::time_us);
  const auto& trace = history.device->trace_entries;
  const auto first =
      std::ranges::find_if(trace, [](const TraceEntry& event) { return event.time_us >= 0; });
  if (first == trace.end()) return;
  Pairing pairing(spans, history.end());
  auto next = trace.begin();
  for (const Annotation* mark : marks) {
    // An event in the same microsecond as a mark counts as inside its range.
    while (next != trace.end() &&
           (mark->start ? next->time_us < mark->time_us : next->time_us <= mark->time_us))
      ++next;
    const auto position = static_cast<EventIndex>(next - trace.begin());
    if (mark->start) {
      pairing.start(mark->name, position);
    } else if (Span& span = pairing.end(mark->name, position); mark->time_us < first->time_us) {
      span.end = -1;
    }
  }
  // Annotations outlast the events that max_entries dropped.
  std::erase_if(spans, [](const Span& span) { return span.end < 0; });
}

// Some releases record a range as two events, whose one frame holds the stage and the name.
void add_recorded_ranges(const History& history, std::vector<Span>& spans) {
  const Stacks& stacks = history.tables().stacks;
  Pairing pairing(spans, history.end());
  for (const TraceEntry& event : history.device->trace_entries) {
    if (event.action != Action::UserDefined || event.frames == kNoStack) continue;
    const Frame& frame = stacks.frames()[stacks[event.frames].front()];
    const bool stage_is_name = frame.name == "START" || frame.name == "END";
    const std::string& stage = stage_is_name ? frame.name : frame.filename;
    const std::string& name = stage_is_name ? frame.filename : frame.name;
    if (stage == "START") pairing.start(name, event.idx);
    if (stage == "END") pairing.end(name, event.idx + 1);
  }
}

// Each run of events with the same metadata is a range.
void add_metadata_ranges(const History& history, std::vector<Span>& spans) {
  std::string_view current;
  for (const TraceEntry& event : history.device->trace_entries) {
    // The metadata of an "annotate" event describes one tensor.
    if (event.action == Action::Unknown) continue;
    const auto& metadata = history.tables().details[event.details].user_metadata;
    const std::string_view name = metadata ? shortened(*metadata) : std::string_view();
    if (name != current && !name.empty())
      spans.push_back({.name = std::string(name), .start = event.idx});
    current = name;
    if (!name.empty()) spans.back().end = event.idx + 1;
  }
}

std::vector<std::int64_t> allocated_at_each_position(const History& history) {
  std::vector<std::int64_t> allocated{history.at_start.allocated};
  allocated.reserve(history.block_of_event.size() + 1);
  Totals totals = history.at_start;
  for (EventIndex event = 0; event < history.end(); ++event) {
    history.apply(event, 1, totals);
    allocated.push_back(totals.allocated);
  }
  return allocated;
}

}  // namespace

std::vector<Span> find_annotations(const History& history) {
  std::vector<Span> spans;
  add_timed_ranges(history, spans);
  add_recorded_ranges(history, spans);
  add_metadata_ranges(history, spans);
  std::ranges::stable_sort(spans, {}, [](const Span& s) { return std::pair(s.start, -s.end); });
  std::unordered_map<std::string_view, std::int64_t> counts;
  for (Span& span : spans) span.number = ++counts[span.name];
  return spans;
}

// Spans can nest and overlap, so one sweep serves them all, in the order of their ends.
std::vector<SpanMemory> memory_in(const History& history, std::span<const Span> spans) {
  if (spans.empty()) return {};
  const std::vector<std::int64_t> curve = allocated_at_each_position(history);
  const auto allocated = [&](EventIndex at) { return curve[static_cast<std::size_t>(at)]; };
  std::vector<std::size_t> order(spans.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return spans[i].end; });
  std::vector<SpanMemory> memory(spans.size());
  std::vector<EventIndex> unsurpassed;  // The positions so far that no later one is above.
  EventIndex next = 0;
  for (const std::size_t i : order) {
    for (; next <= spans[i].end; ++next) {
      while (!unsurpassed.empty() && allocated(unsurpassed.back()) < allocated(next))
        unsurpassed.pop_back();
      unsurpassed.push_back(next);
    }
    const EventIndex peak = *std::ranges::lower_bound(unsurpassed, spans[i].start);
    memory[i] = {allocated(spans[i].start), allocated(spans[i].end), {allocated(peak), peak}};
  }
  return memory;
}

}  // namespace npukit::snapshot
