// The bound that a replay is compared with.
#pragma once

#include <cstdint>

#include "store/tools/replay/trace.h"

namespace npukit::store {

// Counts the hits of a cache of `blocks` blocks that keeps those which are needed soonest, and may
// decline a new one. This is Belady's rule, so no policy finds more.
std::uint64_t clairvoyant_hit_blocks(const Trace& trace, std::uint64_t blocks);

}  // namespace npukit::store
