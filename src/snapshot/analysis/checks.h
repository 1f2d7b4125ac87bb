// Whether a history is consistent, and within its user's budgets.
#pragma once

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {

// A size of 0 is no budget.
struct Budgets {
  std::uint64_t max_peak = 0;
  std::uint64_t max_peak_allocated = 0;
  std::uint64_t max_allocated = 0;
  std::optional<double> max_fragmentation;  // In percent.
  bool no_oom = false;
  bool no_leaks = false;
};

struct Problem {
  std::string_view check;
  std::string message;
};

std::vector<Problem> find_problems(const History& history, const OwnFrames& own,
                                   const Budgets& budgets);

// A check with nothing to look at holds, which its user must not take for a pass.
std::vector<std::string> find_unchecked(std::span<const History> histories, const Budgets& budgets);

}  // namespace npukit::snapshot
