// Clients count their reads from other hosts in the pool, and queue the keys that they read again
// and again. The agent takes them from there, and copies their values.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

inline constexpr unsigned kMaxHotReads = 15;

// It never waits.
void note_remote_reads(const Pool& pool, NamespaceId space, Keys keys);
// Returns full keys, in the order in which they were read.
std::vector<std::string> take_hot_keys(PlacementState& state);

}  // namespace npukit::store
