// These take values out of the pool's memory, or keep them in it.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// The removal of a key is NotFound if it took nothing. One of a namespace takes constant time.
Statuses apply_removals(Pool& pool, Removals removals, RemovalScope scope);
// Clears the namespace, or everything, as of now. Returns the removal, for the other tiers.
Result<Removal> clear_values(Pool& pool, Removal::Of what, NamespaceId space);
// Frees that many values that were cleared or have expired. Returns true if none is left.
bool reclaim_dead_values(Pool& pool, std::uint64_t most);

// It is NoSpace for the stored keys if they would take the retained values past the limit.
Statuses retain_values(Pool& pool, const Namespace& space, Keys keys,
                       std::chrono::milliseconds duration);

}  // namespace npukit::store
