// What got slower or faster between two profiles.
#pragma once

#include "profile/analysis/profile.h"

namespace npukit::profile {

struct Change {
  std::string name;
  std::string shapes;
  bool is_communication = false;
  Totals before;
  Totals after;
  double added_time = 0;  // Nanoseconds, at the number of steps and ranks of the first profile.

  // Of the time of one task. Nothing if either profile lacks the operator.
  [[nodiscard]] std::optional<double> percent() const;
};

struct Diff {
  Totals before;  // Compute only.
  Totals after;
  // Brings the second profile's totals to the first's number of steps and ranks.
  double scale = 1;
  std::vector<Change> changes;  // Most time added first.
  std::vector<std::string> warnings;

  [[nodiscard]] double percent() const { return 100 * (after.time * scale / before.time - 1); }
  // Sentences on what grew by more than `limit` percent: total compute time, or the time per task
  // of a compute operator and shape that has at least 1% of either profile.
  [[nodiscard]] std::vector<std::string> regressions(double limit) const;
};

// Both were loaded with shapes. It fails if either has no compute time.
Result<Diff> compare(const Profile& before, const Profile& after);

}  // namespace npukit::profile
