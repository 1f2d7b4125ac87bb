#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace npukit::store {

using EntryId = std::uint32_t;  // Ids are sparse, and 0 means none.

// The policy's clock ticks once per use of a key. 0 means never.
using Stamp = std::uint64_t;

// Each entry embeds one. Its contents mean nothing before Policy::stored().
struct PolicyNode {
  EntryId older;  // These link the list of its class.
  EntryId newer;
  Stamp used_at : 56;
  std::uint64_t grade : 3;  // With `origin` and `pace`, it is the key's Usage.
  std::uint64_t origin : 2;
  std::uint64_t reads : 2;  // It stops at 3. Drains and warm-ups go by it, and eviction does not.
  std::uint64_t follows_get : 1;  // It began a put of new keys that may extend the get before.
  std::uint32_t weight : 24;      // It is the space taken in 64-byte units, from 1 up to 1 GiB.
  std::uint32_t pace : 8;
  std::uint32_t depth : 31;  // About this many of its rank's keys come before it in its prefix.
  std::uint32_t follows_put : 1;  // It began a put that may be the next chunk of the one before.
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
