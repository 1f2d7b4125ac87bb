#include "profile/analysis/activity.h"

#include <algorithm>

namespace npukit::profile {
namespace {

constexpr std::size_t kMaxGaps = 5;

// The union of intervals that come in order of their starts, measured within one range at a time.
struct Coverage {
  Nanoseconds length = 0;
  Nanoseconds end = 0;

  // What began in an earlier range may reach into this one.
  void restart(const TimeRange& range) {
    length = std::clamp(end, range.begin, range.end) - range.begin;
  }

  void add(const Interval& next, const TimeRange& range) {
    const Nanoseconds from = std::max({end, Nanoseconds{next.start}, range.begin});
    length += std::max<Nanoseconds>(std::min(Nanoseconds{next.end}, range.end) - from, 0);
    end = std::max(end, Nanoseconds{next.end});
  }
};

void keep_gap(std::vector<Gap>& longest, const Gap& gap) {
  if (longest.size() == kMaxGaps) {
    if (gap.length <= longest.back().length) return;
    longest.pop_back();
  }
  longest.insert(std::ranges::upper_bound(longest, gap.length, std::greater(), &Gap::length), gap);
}

}  // namespace

Activity& Activity::operator+=(const Activity& other) {
  span += other.span;
  compute += other.compute;
  communication += other.communication;
  exposed_communication += other.exposed_communication;
  idle += other.idle;
  for (const Gap& gap : other.longest_gaps) keep_gap(longest_gaps, gap);
  return *this;
}

// Files are mostly in order, and a database's collectives follow its kernels.
void sort_by_start(Intervals& intervals) {
  const auto earlier = [](const Interval& a, const Interval& b) { return a.start < b.start; };
  const auto rest = std::ranges::is_sorted_until(intervals, earlier);
  if (rest == intervals.end()) return;
  std::sort(rest, intervals.end(), earlier);
  std::inplace_merge(intervals.begin(), rest, intervals.end(), earlier);
}

TimeRange extent_of(const Intervals& intervals) {
  TimeRange extent{intervals.front().start, 0};
  for (const Interval& task : intervals) extent.end = std::max(extent.end, Nanoseconds{task.end});
  return extent;
}

Intervals::const_iterator first_from(const Intervals& intervals, Nanoseconds time) {
  return std::ranges::partition_point(intervals,
                                      [&](const Interval& task) { return task.start < time; });
}

std::vector<Activity> measure_activity(const Intervals& intervals,
                                       std::span<const TimeRange> ranges) {
  std::vector<Activity> measured;
  measured.reserve(ranges.size());
  Coverage busy;
  Coverage compute;
  Coverage communication;
  auto next = intervals.begin();
  for (const TimeRange& range : ranges) {
    Activity& activity = measured.emplace_back();
    for (Coverage* const coverage : {&busy, &compute, &communication}) coverage->restart(range);
    for (; next != intervals.end() && next->start < range.end; ++next) {
      const Nanoseconds idle_from = std::max(busy.end, range.begin);
      if (next->start > idle_from) {
        keep_gap(activity.longest_gaps, {idle_from, next->start - idle_from, next->group});
      }
      busy.add(*next, range);
      next->is_communication ? communication.add(*next, range) : compute.add(*next, range);
    }
    activity.span = range.end - range.begin;
    activity.compute = compute.length;
    activity.communication = communication.length;
    activity.exposed_communication = busy.length - compute.length;
    activity.idle = activity.span - busy.length;
  }
  return measured;
}

}  // namespace npukit::profile
