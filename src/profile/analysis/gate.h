// Judging whether a job got slower by more than a limit, and by more than noise.
#pragma once

#include "profile/analysis/diff.h"

namespace npukit::profile {

// Both are sentences on what grew by more than the limit.
struct Verdict {
  std::vector<std::string> regressions;
  std::vector<std::string> within_noise;
};

// Judges the time of a step, compute time, and the time per task of each large operator.
Verdict judge(const Diff& diff, double limit_percent);

}  // namespace npukit::profile
