// What the eviction policy keeps in each entry of the pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace npukit::store {

using EntryId = std::uint32_t;  // Sparse. 0 means none.

// The policy's clock, which ticks once per use of a key. 0 means never.
using Stamp = std::uint64_t;

// A key's class says how it has been used, and rises with each reuse.
inline constexpr std::uint32_t kNewTailClass = 0;  // Never reused, and the last key of its batch.
inline constexpr std::uint32_t kNewClass = 1;      // Never reused.
inline constexpr std::uint32_t kClasses = 6;       // The rest: reused 1, 2, 3 and more times.

// Embedded in each entry. Its contents mean nothing before Policy::stored().
struct PolicyNode {
  EntryId older;  // Neighbours in the list of its class.
  EntryId newer;
  Stamp used_at : 56;
  std::uint64_t reuse_class : 7;
  std::uint64_t parent_is_guess : 1;
  std::uint32_t weight;  // Space taken, in 64-byte units; at least 1.
  EntryId parent;        // The block before it in its prefix. May be stale.
};
static_assert(sizeof(PolicyNode) == 24 && alignof(PolicyNode) == 8);
static_assert(std::is_trivially_copyable_v<PolicyNode>);

struct NodeTable {
  std::byte* base;
  std::size_t stride;

  PolicyNode& operator[](EntryId id) const {
    return *reinterpret_cast<PolicyNode*>(base + id * stride);
  }
};

}  // namespace npukit::store
