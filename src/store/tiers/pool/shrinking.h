#pragma once

#include <map>

#include "store/tiers/pool/pool.h"

namespace npukit::store {

using ArenaSizes = std::map<std::uint32_t, std::uint64_t>;

// These two are for the pool's one resizer.

// Moves each arena's fence to that offset.
Status set_fences(Pool& pool, const ArenaSizes& sizes);
// Evicts by the policy until the values fit arenas of these sizes, fences off the rest, and moves
// the values out of it. Fails with Timeout if some stay pinned. Either way, the fences stay.
Status vacate(Pool& pool, const ArenaSizes& sizes);

}  // namespace npukit::store
