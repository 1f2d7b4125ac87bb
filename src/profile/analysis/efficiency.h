// What limits each kernel, by the AI Core's counters.
#pragma once

#include "profile/analysis/profile.h"
#include "profile/read/counters.h"

namespace npukit::profile {

// Nothing if the task has no counters of its pipes.
std::optional<PipeTimes> pipe_times(const Counters& counters, Nanoseconds task_time);

// A kernel at one set of input shapes, over all ranks. Times are sums, in nanoseconds.
struct KernelEfficiency {
  std::string name;
  std::string op_type;
  std::string shapes;
  Totals totals;
  double cube = 0;
  double vector = 0;
  double memory = 0;
  double scalar = 0;
  // What it would save if its busiest cube, vector or memory pipe never stood still.
  double gain = 0;

  // The busiest of "cube", "vector" and "memory", if it works for half of the time. Otherwise it is
  // "scalar" if that pipe does, or else "latency".
  [[nodiscard]] std::string_view bound() const;
};

struct BoundLine {
  std::string_view bound;
  Totals totals;
  double gain = 0;
};

// Empty if the profile has no counters, or was loaded without them.
struct Efficiency {
  Totals totals;  // Of the tasks that have counters.
  double gain = 0;
  std::vector<BoundLine> bounds;          // Longest first.
  std::vector<KernelEfficiency> kernels;  // Most to gain first.
};

Efficiency measure_efficiency(const Profile& profile);

}  // namespace npukit::profile
