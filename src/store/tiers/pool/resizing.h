#pragma once

#include <functional>
#include <map>

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// Gives the pool this fixed capacity. docs/pool-format.md has the steps.
Status resize_pool(Pool& pool, std::uint64_t size);
// Does the same, unless the pool is larger. It waits for another resize as for a pool's creation.
Status grow_pool(Pool& pool, std::uint64_t size);

// Runs the action under the writer lock, unless a stopped writer holds that.
void while_no_arena_grows(Attachment& attachment, const std::function<void()>& action);

// Returns the default limit on the keys of a pool of this capacity.
std::uint64_t keys_for(std::uint64_t capacity);

using NodeSizes = std::map<int, std::uint64_t>;
// Makes the sizes add up to `total`, as evenly as it can while all only grow or all only shrink.
NodeSizes level(NodeSizes nodes, std::uint64_t total);

}  // namespace npukit::store
