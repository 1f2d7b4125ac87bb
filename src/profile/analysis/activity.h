// How a device spent its time.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "profile/read/numbers.h"

namespace npukit::profile {

// There is one for every task, so it is kept small.
struct [[gnu::packed]] Interval {
  Nanoseconds start;
  Nanoseconds end;
  std::uint32_t group : 31;
  bool is_communication : 1;
};

using Intervals = std::deque<Interval>;

// It includes its beginning, and not its end.
struct TimeRange {
  Nanoseconds begin = 0;
  Nanoseconds end = 0;
};

struct Gap {
  Nanoseconds start = 0;
  Nanoseconds length = 0;
  std::uint32_t next_group = 0;  // Of the task that ended it.
};

// Tasks that run at once count once. span = compute + exposed_communication + idle.
struct Activity {
  Nanoseconds span = 0;
  Nanoseconds compute = 0;
  Nanoseconds communication = 0;
  Nanoseconds exposed_communication = 0;  // Not overlapped by compute.
  Nanoseconds idle = 0;
  std::vector<Gap> longest_gaps;  // Up to five, longest first.

  Activity& operator+=(const Activity& other);
};

void sort_by_start(Intervals& intervals);

// The rest need `intervals` in order of their starts.

// From the first start to the last end. `intervals` is not empty.
TimeRange extent_of(const Intervals& intervals);

// The first that starts at `time` or later.
Intervals::const_iterator first_from(const Intervals& intervals, Nanoseconds time);

// One for each of `ranges`, which are in order and do not overlap.
std::vector<Activity> measure_activity(const Intervals& intervals,
                                       std::span<const TimeRange> ranges);

}  // namespace npukit::profile
