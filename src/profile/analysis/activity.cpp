#include "profile/analysis/activity.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace npukit::profile {
namespace {

constexpr std::size_t kMaxGaps = 5;

// The length of the union of intervals that come in order of their starts.
struct Coverage {
  Nanoseconds length = 0;
  Nanoseconds end = 0;

  void add(const Interval& next) {
    const Nanoseconds from = std::max(end, Nanoseconds{next.start});
    if (next.end <= from) return;
    length += next.end - from;
    end = next.end;
  }
};

// Gives the length that a later gap must exceed to be kept too.
Nanoseconds keep_gap(std::vector<Gap>& longest, const Gap& gap) {
  if (longest.size() == kMaxGaps) longest.pop_back();
  longest.insert(std::ranges::upper_bound(longest, gap.length, std::greater(), &Gap::length), gap);
  return longest.size() == kMaxGaps ? longest.back().length : 0;
}

// Nothing unless they are in order of their starts.
std::optional<Activity> measure_in_order(const std::deque<Interval>& intervals) {
  Activity activity;
  const Nanoseconds first = intervals.front().start;
  Nanoseconds previous = first;
  Nanoseconds last = first;
  Nanoseconds gap_to_beat = 0;
  Coverage compute;
  Coverage communication;
  for (const Interval& interval : intervals) {
    if (interval.start < std::exchange(previous, Nanoseconds{interval.start})) return std::nullopt;
    const Nanoseconds gap = std::max<Nanoseconds>(interval.start - last, 0);
    activity.idle += gap;
    if (gap > gap_to_beat) {
      gap_to_beat = keep_gap(activity.longest_gaps, {last - first, gap, interval.group});
    }
    last = std::max(last, Nanoseconds{interval.end});
    interval.is_communication ? communication.add(interval) : compute.add(interval);
  }
  activity.span = last - first;
  activity.compute = compute.length;
  activity.communication = communication.length;
  activity.exposed_communication = activity.span - activity.idle - activity.compute;
  return activity;
}

}  // namespace

Activity measure_activity(std::deque<Interval> intervals) {
  if (auto activity = measure_in_order(intervals)) return std::move(*activity);
  std::ranges::sort(intervals,
                    [](const Interval& a, const Interval& b) { return a.start < b.start; });
  return *measure_in_order(intervals);
}

}  // namespace npukit::profile
