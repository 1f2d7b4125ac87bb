#include "profile/analysis/activity.h"

#include <algorithm>

namespace npukit::profile {
namespace {

constexpr std::size_t kMostGaps = 5;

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

void keep_if_long(std::vector<Gap>& longest, const Gap& gap) {
  if (longest.size() == kMostGaps) {
    if (gap.length <= longest.back().length) return;
    longest.pop_back();
  }
  longest.insert(std::ranges::upper_bound(longest, gap.length, std::greater(), &Gap::length), gap);
}

}  // namespace

Activity measure_activity(std::deque<Interval> intervals) {
  const auto by_start = [](const Interval& a, const Interval& b) { return a.start < b.start; };
  if (!std::ranges::is_sorted(intervals, by_start)) std::ranges::sort(intervals, by_start);

  Activity activity;
  const Nanoseconds first = intervals.front().start;
  Nanoseconds last = first;
  Coverage compute;
  Coverage communication;
  for (const Interval& interval : intervals) {
    if (const Nanoseconds gap = interval.start - last; gap > 0) {
      activity.idle += gap;
      keep_if_long(activity.longest_gaps, {last - first, gap, interval.group});
    }
    last = std::max(last, Nanoseconds{interval.end});
    (interval.is_communication ? communication : compute).add(interval);
  }
  activity.span = last - first;
  activity.compute = compute.length;
  activity.communication = communication.length;
  activity.exposed_communication = activity.span - activity.idle - activity.compute;
  return activity;
}

}  // namespace npukit::profile
