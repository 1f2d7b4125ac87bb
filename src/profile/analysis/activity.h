// How a device spent its time, from the start of its first task to the end of its last.
#pragma once

#include <cstdint>
#include <deque>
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

struct Gap {
  Nanoseconds offset = 0;  // From the first task's start.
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
};

// `intervals` is not empty.
Activity measure_activity(std::deque<Interval> intervals);

}  // namespace npukit::profile
