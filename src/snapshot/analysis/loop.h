// The iterations of a job's main loop, inferred from the stacks of its allocations.
#pragma once

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {

// The event with which each begins, in order. Empty if no allocation has a stack that tells.
// `marks` are the rising positions, if any are known, of what happens once in each iteration.
std::vector<EventIndex> find_iterations(const History& history, std::span<const EventIndex> marks);

}  // namespace npukit::snapshot
