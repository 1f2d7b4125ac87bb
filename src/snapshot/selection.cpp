#include "snapshot/selection.h"

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/text.h"

namespace npukit::snapshot {
namespace {

constexpr std::string_view kStepPrefix = "step:";
constexpr std::string_view kAnnotationPrefix = "annotation:";

enum class Point { Start, Peak, End };

// Takes a final ":start", ":peak" or ":end" off the text.
Point take_point(std::string_view& text) {
  constexpr std::array<std::pair<std::string_view, Point>, 3> kSuffixes = {
      {{":start", Point::Start}, {":peak", Point::Peak}, {":end", Point::End}}};
  for (const auto& [suffix, point] : kSuffixes) {
    if (!text.ends_with(suffix)) continue;
    text.remove_suffix(suffix.size());
    return point;
  }
  return Point::End;
}

// Of several spans, it takes the highest peak, or the start or end of the last.
EventIndex position_at(Point point, const History& history, const std::vector<Span>& spans) {
  if (point != Point::Peak) return point == Point::Start ? spans.back().start : spans.back().end;
  return std::ranges::max(memory_in(history, spans), {},
                          [](const SpanMemory& memory) { return memory.peak.bytes; })
      .peak.position;
}

bool is_step(std::string_view text) {
  if (!text.starts_with(kStepPrefix)) return false;
  text.remove_prefix(kStepPrefix.size());
  take_point(text);
  return text == "last" || parse_integer<std::uint32_t>(text);
}

Result<EventIndex> position_in_step(std::string_view text, const History& history) {
  const Point point = take_point(text);
  const std::vector<Span> steps = find_steps(history).spans;
  const std::string device = name_of_device(history.device->device);
  if (steps.empty())
    return fail(ErrorCode::InvalidArgument, "{} has no annotations or stacks that show steps",
                device);
  const std::int64_t number =
      text == "last" ? steps.back().number : *parse_integer<std::int64_t>(text);
  const auto found = std::ranges::find(steps.rbegin(), steps.rend(), number, &Span::number);
  if (found != steps.rend()) return position_at(point, history, {*found});
  return fail(ErrorCode::InvalidArgument, "{} has no step {}: its steps run from {} to {}", device,
              number, steps.front().number, steps.back().number);
}

Result<EventIndex> position_in_annotation(std::string_view text, const History& history) {
  const std::vector<Span> all = find_annotations(history);
  // A name can itself end like a suffix, so the whole text is tried first.
  const auto is_name = [&] { return std::ranges::count(all, text, &Span::name) > 0; };
  const Point point = is_name() ? Point::End : take_point(text);
  const std::string_view asked = text;
  std::optional<std::int64_t> number;
  if (const auto at = text.rfind('@'); at != text.npos && !is_name()) {
    number = parse_integer<std::int64_t>(text.substr(at + 1));
    if (number) text = text.substr(0, at);
  }
  std::vector<Span> chosen;
  std::ranges::copy_if(all, std::back_inserter(chosen), [&](const Span& span) {
    return span.name == text && span.number == number.value_or(span.number);
  });
  if (!chosen.empty()) return position_at(point, history, chosen);
  return fail(ErrorCode::InvalidArgument,
              "{} has no annotation '{}': `npukit snapshot steps` lists those that it has",
              name_of_device(history.device->device), asked);
}

}  // namespace

Result<Grouping> parse_grouping(std::string_view text) {
  if (text == "stack") return Grouping::Stack;
  if (text == "frame") return Grouping::Frame;
  if (text == "category") return Grouping::Category;
  if (text == "stream") return Grouping::Stream;
  if (text == "pool") return Grouping::Pool;
  return fail(ErrorCode::InvalidArgument,
              "'{}' is not one of frame, stack, category, stream and pool", text);
}

std::string name_of_device(int device) {
  return device == kHost ? "pinned host memory" : fmt::format("device {}", device);
}

Result<Moment> Moment::parse(std::string_view text) {
  constexpr std::array<std::string_view, 5> kNames = {"end", "start", "peak", "peak-reserved",
                                                      "oom"};
  if (std::ranges::count(kNames, text) == 0 && !parse_integer<std::uint64_t>(text) &&
      !is_step(text) && !text.starts_with(kAnnotationPrefix)) {
    return fail(
        ErrorCode::InvalidArgument,
        "'{}' is not end, start, peak, peak-reserved, oom, the number of an event, step:N or "
        "annotation:NAME",
        text);
  }
  Moment moment;
  moment.text_ = text;
  return moment;
}

Result<EventIndex> Moment::position_in(const History& history) const {
  if (text_ == "end") return history.end();
  if (text_ == "start") return 0;
  if (text_ == "peak") return history.peak_allocated.position;
  if (text_ == "peak-reserved") return history.peak_reserved.position;
  const std::string_view text = text_;
  if (text.starts_with(kStepPrefix))
    return position_in_step(text.substr(kStepPrefix.size()), history);
  if (text.starts_with(kAnnotationPrefix))
    return position_in_annotation(text.substr(kAnnotationPrefix.size()), history);
  const DeviceSnapshot& device = *history.device;
  if (text_ == "oom") {
    for (const TraceEntry& event : std::views::reverse(device.trace_entries)) {
      if (event.action == Action::Oom) return event.idx + 1;
    }
    return fail(ErrorCode::InvalidArgument, "{} has no oom event", name_of_device(device.device));
  }
  const std::uint64_t event = *parse_integer<std::uint64_t>(text_);
  if (event < device.trace_entries.size()) return static_cast<EventIndex>(event + 1);
  return fail(ErrorCode::InvalidArgument, "{} has no event {}: it has {} event{}, numbered from 0",
              name_of_device(device.device), event, history.end(), history.end() == 1 ? "" : "s");
}

}  // namespace npukit::snapshot
