#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace npukit::store {

using EntryId = std::uint32_t;  // Ids are sparse, and 0 means none.

// The policy's clock ticks once per use of a key. 0 means never.
using Stamp = std::uint64_t;

// A key's class says how it has been used, and rises with each reuse.
inline constexpr std::uint32_t kNewTailClass = 0;  // It was never reused, and ended its batch.
inline constexpr std::uint32_t kNewClass = 1;      // It was never reused.
inline constexpr std::uint32_t kClasses = 6;       // The rest were reused 1, 2, 3 and more times.

// Each entry embeds one. Its contents mean nothing before Policy::stored().
struct PolicyNode {
  EntryId older;  // These link the list of its class.
  EntryId newer;
  Stamp used_at : 56;
  std::uint64_t reuse_class : 7;
  std::uint64_t parent_is_guess : 1;
  std::uint32_t weight;  // It is the space taken in 64-byte units, at least 1.
  EntryId parent;        // It is the block before it in its prefix, and may be stale.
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
