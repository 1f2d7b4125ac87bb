#pragma once

#include <optional>

#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// No pool or arena is larger.
inline constexpr std::uint64_t kMaxPoolBytes = std::uint64_t{1} << 46;
// A pool is spread over the NUMA nodes if each gets this much.
inline constexpr std::uint64_t kMinSpreadBytes = 256 * kMiB;

Failure cannot_provide(const Attachment& attachment, std::uint64_t bytes, const Error& cause);

// These three need the pool file locked.

// Adds the arenas of a pool of fixed size: one for each NUMA node if it is large.
Status add_fixed_memory(Attachment& attachment, std::uint64_t bytes);
// Adds a modest arena, if the pool has none that is committed.
Status add_default_memory(Attachment& attachment, int numa_node);
// Deals with arenas whose lenders died midway: frees them, or offers them if they were committed.
void settle_unfinished_arenas(Attachment& attachment);

// Adopts an arena of this size whose lender has gone, or else adds one. Without a node, any node's
// arena is adopted. The pages are committed with the file unlocked, so workers start side by side.
Status lend_memory(Attachment& attachment, std::uint64_t bytes, std::optional<int> numa_node);
// Adds an arena for a resize. If the kernel allows, it can later grow to `max_bytes` bytes.
Status add_growing_arena(Attachment& attachment, std::uint64_t bytes, std::uint64_t max_bytes,
                         int numa_node);

}  // namespace npukit::store
