// A tombstone is a removal that no agent with the disk could be told of. It goes in the disk's
// folder, since the pool may end first. A pool that knows of no folder keeps it for one to come.
#pragma once

#include <string>
#include <vector>

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// It is Unreachable if the pool has a folder, and this process cannot write there.
Status write_tombstones(Pool& pool, Removals removals);

// Calls apply(removals) for all tombstones in the folder, and then deletes them. It is for the
// agent that has the folder locked. Damage stands for the removal of everything until then.
Status consume_tombstones(const std::string& folder, const std::function<Status(Removals)>& apply);

// Two processes that have the same number see the same folders.
std::uint64_t mount_namespace();

}  // namespace npukit::store
