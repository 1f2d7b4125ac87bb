// Dividing a rank's time into steps, and finding the steps that stand out.
#pragma once

#include <map>

#include "profile/analysis/profile.h"

namespace npukit::profile {

// For each step's id, the range in which its tasks start, if that is known.
using StepMarks = std::map<std::int64_t, std::optional<TimeRange>>;

// Replaces the rank's steps.
void set_steps(Rank& rank, const StepMarks& marks, Notes& notes);

// A step, as the mean over the ranks that have it. Times are in nanoseconds.
struct StepLine {
  std::int64_t id = 0;
  Nanoseconds start = 0;  // From the profile's origin, on the rank that is first.
  double compute = 0;
  double exposed_communication = 0;
  double idle = 0;
  double unseen_idle = 0;
  // For an outlier, its time over the median, and which of its three parts grew most.
  double excess = 0;
  const char* cause = nullptr;

  [[nodiscard]] double time() const { return compute + exposed_communication + idle; }
};

// In order of their ids. It takes three steps to tell an outlier.
std::vector<StepLine> step_lines(const Profile& profile);

}  // namespace npukit::profile
