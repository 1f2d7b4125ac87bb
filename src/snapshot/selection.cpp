#include "snapshot/selection.h"

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/text.h"

namespace npukit::snapshot {

Result<Grouping> parse_grouping(std::string_view text) {
  if (text == "stack") return Grouping::Stack;
  if (text == "frame") return Grouping::Frame;
  if (text == "stream") return Grouping::Stream;
  if (text == "pool") return Grouping::Pool;
  return fail(ErrorCode::InvalidArgument, "'{}' is not one of frame, stack, stream and pool", text);
}

Result<Moment> Moment::parse(std::string_view text) {
  constexpr std::array<std::string_view, 5> kNames = {"end", "start", "peak", "peak-reserved",
                                                      "oom"};
  if (std::ranges::count(kNames, text) == 0 && !parse_integer<std::uint64_t>(text)) {
    return fail(ErrorCode::InvalidArgument,
                "'{}' is not end, start, peak, peak-reserved, oom or the number of an event", text);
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
  const DeviceSnapshot& device = *history.device;
  if (text_ == "oom") {
    for (const TraceEntry& event : std::views::reverse(device.trace_entries)) {
      if (event.action == Action::Oom) return event.idx + 1;
    }
    return fail(ErrorCode::InvalidArgument, "device {} has no oom event", device.device);
  }
  const std::uint64_t event = *parse_integer<std::uint64_t>(text_);
  if (event < device.trace_entries.size()) return static_cast<EventIndex>(event + 1);
  return fail(ErrorCode::InvalidArgument,
              "device {} has no event {}: it has {} event{}, numbered from 0", device.device, event,
              history.end(), history.end() == 1 ? "" : "s");
}

}  // namespace npukit::snapshot
