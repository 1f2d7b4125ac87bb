// Narrowing a profile to some of its steps, or to a range of time.
#pragma once

#include "profile/analysis/profile.h"

namespace npukit::profile {

// It includes both ends.
using StepRange = std::pair<std::int64_t, std::int64_t>;

struct Selection {
  // If given, a step ends with each task of this operator type or kernel name. Ids count from 1.
  std::string step_end;
  // Either steps or times. The times count from the profile's origin.
  std::vector<StepRange> steps;
  std::optional<Nanoseconds> from;
  std::optional<Nanoseconds> to;
};

// Reads "3", "3,5-8" or "3-", which has no end.
Result<std::vector<StepRange>> parse_steps(std::string_view text);

// Reads "250us", "1.5ms", "2s" or "2", which is seconds too.
Result<Nanoseconds> parse_offset(std::string_view text);

// A task counts, whole, if it starts within the selection. Activity is cut at the edges. The error
// says why nothing is left, as words that follow the profile's name.
Status select(Profile& profile, const Selection& selection);

}  // namespace npukit::profile
