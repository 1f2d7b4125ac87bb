// The report is body.html with the findings as JSON, and every block's lifetime as packed numbers,
// from which the page works out any moment for itself. data.js reads what is written here.
#include <zlib.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "snapshot/findings.h"
#include "snapshot/report/page.h"
#include "snapshot/write/formats.h"

namespace npukit::snapshot {
namespace {

constexpr std::size_t kFindingsShown = 20;

// Numbers as zigzag varints. The page keeps them exact up to 2^53.
class Numbers {
 public:
  void add(std::int64_t number) {
    auto bits = static_cast<std::uint64_t>(number) << 1 ^ static_cast<std::uint64_t>(number >> 63);
    for (; bits >= 0x80; bits >>= 7) bytes_.push_back(static_cast<Bytef>(bits | 0x80));
    bytes_.push_back(static_cast<Bytef>(bits));
  }

  // A column's values resemble one another, which suits deflate.
  template <typename Rows, typename Field>
  void add_column(const Rows& rows, Field field) {
    for (const auto& row : rows) add(std::invoke(field, row));
  }

  [[nodiscard]] std::string deflated_base64() const {
    uLongf size = compressBound(bytes_.size());
    std::vector<Bytef> packed(size + 2);
    if (compress2(packed.data(), &size, bytes_.data(), bytes_.size(), Z_BEST_SPEED) != Z_OK)
      throw std::bad_alloc();
    constexpr std::string_view kDigits =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string text;
    for (std::size_t i = 0; i < size; i += 3) {
      const unsigned group = packed[i] * 65536U + packed[i + 1] * 256U + packed[i + 2];
      for (std::size_t digit = 0; digit < 4; ++digit)
        text += i + digit <= size ? kDigits[group >> (18 - 6 * digit) & 63] : '=';
    }
    return text;
  }

 private:
  std::vector<Bytef> bytes_;
};

void add_stacks(Numbers& numbers, const OwnFrames& own) {
  for (StackId stack = 0; stack < own.stacks().size(); ++stack) {
    numbers.add(own.of(stack) ? std::int64_t{*own.of(stack)} : -1);
    numbers.add(std::ssize(own.stacks()[stack]));
    numbers.add_column(own.stacks()[stack], std::identity());
  }
}

// Each name is listed once, and the spans go with the numbers.
Dict add_spans(Numbers& numbers, const std::vector<Span>& spans) {
  std::map<std::string_view, std::int64_t> known;
  Dict names = Dict::array();
  for (const Span& span : spans) {
    const auto [entry, added] = known.try_emplace(span.name, known.size());
    if (added) names.push_back(span.name);
    numbers.add_column(
        std::array<std::int64_t, 4>{entry->second, span.number, span.start, span.end},
        std::identity());
  }
  return {{"count", spans.size()}, {"names", std::move(names)}};
}

Dict add_device(Numbers& numbers, const History& history) {
  std::map<std::int64_t, std::int64_t> streams;
  const auto stream_number = [&](std::int64_t stream) {
    return streams.try_emplace(stream, streams.size()).first->second;
  };
  const auto in_trace = [&](EventIndex event) { return std::min(event, history.end()); };
  const auto& blocks = history.blocks;
  std::int64_t previous = 0;
  numbers.add_column(blocks, [&](const BlockLife& b) {
    return in_trace(b.life.died) - std::exchange(previous, in_trace(b.life.died));
  });
  numbers.add_column(blocks, [&](const BlockLife& b) {
    return in_trace(b.life.died) - in_trace(b.free_requested);
  });
  numbers.add_column(blocks,
                     [&](const BlockLife& b) { return in_trace(b.life.died) - b.life.born; });
  numbers.add_column(blocks, &BlockLife::address);
  numbers.add_column(blocks, &BlockLife::size);
  numbers.add_column(blocks, &BlockLife::frames);
  numbers.add_column(blocks, [&](const BlockLife& b) { return stream_number(b.stream); });
  numbers.add_column(blocks, [](const BlockLife& b) { return static_cast<int>(b.category); });
  for (const auto& [segment, life] : history.segments) {
    const bool is_private = segment.segment_pool_id != PoolId{};
    numbers.add_column(
        std::array<std::int64_t, 6>{life.born, in_trace(life.died), segment.address,
                                    segment.total_size, stream_number(segment.stream),
                                    segment.is_workspace ? 2 : is_private},
        std::identity());
  }
  std::size_t reserve_changes = 0;
  Totals totals = history.at_start;
  for (EventIndex event = 0; event < history.end(); ++event) {
    const std::int64_t before = totals.reserved;
    history.apply(event, 1, totals);
    if (totals.reserved == before) continue;
    numbers.add(event);
    numbers.add(totals.reserved - before);
    ++reserve_changes;
  }
  std::vector<std::string> stream_names(streams.size());
  for (const auto& [stream, number] : streams)
    stream_names[static_cast<std::size_t>(number)] = std::to_string(stream);
  const Steps steps = find_steps(history);
  Dict step_names = add_spans(numbers, steps.spans);
  Dict annotation_names = add_spans(numbers, find_annotations(history));
  return {{"summary", summary_json(history)},  {"steps", std::move(step_names)},
          {"stepsAnnotated", steps.annotated}, {"annotations", std::move(annotation_names)},
          {"blockCount", blocks.size()},       {"segmentCount", history.segments.size()},
          {"reserveChanges", reserve_changes}, {"streams", stream_names}};
}

void add_findings(Dict& device, const History& history, const OwnFrames& own,
                  std::optional<std::int64_t> capacity) {
  const std::vector<OutOfMemory> ooms = diagnose_ooms(history, own, capacity);
  Dict& events = device["oomEvents"] = Dict::array();
  for (const OutOfMemory& oom : ooms) events.push_back(oom.event.idx);
  Dict& failures = device["ooms"] = Dict::array();
  for (const OutOfMemory& oom : std::span(ooms).last(std::min(ooms.size(), kFindingsShown))) {
    failures.push_back(to_json(oom, own));
    failures.back()["stack"] = oom.event.frames;
  }
  Dict& leaks = device["leaks"] = leaks_json(history, own, 0, kFindingsShown);
  for (Dict& leak : leaks["leaks"]) leak["stack"] = history.block_of(leak["last_event"])->frames;
}

}  // namespace

void write_report(OutputFile& output, const Subject& subject, std::string_view title,
                  std::optional<std::int64_t> capacity) {
  Numbers numbers;
  add_stacks(numbers, subject.own);
  Dict frames = Dict::array();
  for (const Frame& frame : subject.own.stacks().frames()) {
    frames.push_back(Dict::array({frame.filename, frame.line, frame.name, is_python(frame)}));
  }
  Dict devices = Dict::array();
  for (const History& history : subject.histories) {
    devices.push_back(add_device(numbers, history));
    add_findings(devices.back(), history, subject.own, capacity);
    if (subject.on_progress) subject.on_progress(devices.size(), subject.histories.size());
  }
  const Dict data = {{"title", title},
                     {"frames", std::move(frames)},
                     {"stackCount", subject.own.stacks().size()},
                     {"devices", std::move(devices)},
                     {"numbers", numbers.deflated_base64()}};

  constexpr std::string_view kSlot = "%DATA%";
  const std::size_t slot = kPage.find(kSlot);
  output.write(kPage.substr(0, slot));
  // With no '<', nothing in the data can end its script element.
  for (const char& c : json_text(data))
    output.write(c == '<' ? "\\u003c" : std::string_view(&c, 1));
  output.write(kPage.substr(slot + kSlot.size()));
}

}  // namespace npukit::snapshot
