// What got slower or faster between two profiles.
#pragma once

#include "profile/analysis/profile.h"

namespace npukit::profile {

// One value for each step, in nanoseconds. A profile without steps counts as one step.
struct Samples {
  std::vector<double> before;
  std::vector<double> after;
};

struct Change {
  std::string name;
  std::string shapes;
  bool is_communication = false;
  Totals before;
  Totals after;
  double added_time = 0;  // Nanoseconds, at the number of steps and ranks of the first profile.
  // The mean time of a task. It is empty unless the operator is large enough to be judged.
  Samples per_task;

  // Of the time of one task. Nothing if either profile lacks the operator.
  [[nodiscard]] std::optional<double> percent() const;
};

// Means over the ranks. Without start times there is only `task_time`.
struct StepSamples {
  Samples task_time;  // The sum over the compute tasks.
  Samples time;
  Samples compute;
  Samples exposed_communication;
  Samples idle;
  // Each of these is of the rank that has most, since a job is as slow as its slowest rank.
  Samples most_task_time;
  Samples most_time;
  Samples own_time;  // Compute and idle time.
};

struct Diff {
  Totals before;  // Compute only.
  Totals after;
  // Brings the second profile's totals to the first's number of steps and ranks.
  double scale = 1;
  StepSamples steps;
  bool has_steps = false;  // Whether every rank of both profiles marks them.
  // The standard error of the first profile's communication time, as a share of it. Nothing unless
  // it has no steps and many collectives.
  std::optional<double> communication_error;
  std::vector<Change> changes;  // Most time added first.
  Notes notes;                  // With those of both profiles.

  [[nodiscard]] double percent() const { return 100 * (after.time * scale / before.time - 1); }
};

// Both were loaded with shapes. It fails if either has no compute time.
Result<Diff> compare(const Profile& before, const Profile& after);

}  // namespace npukit::profile
