// Decides which entry a full pool evicts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace npukit::store {

using EntryId = std::uint32_t;  // 0 means none.

// Embedded in each entry. Its contents mean nothing before Policy::stored().
struct PolicyNode {
  EntryId older;
  EntryId newer;
  std::uint64_t used_at;
  std::uint64_t spare;
};
static_assert(sizeof(PolicyNode) == 24 && alignof(PolicyNode) == 8);

struct NodeTable {
  std::byte* base;
  std::size_t stride;

  PolicyNode& operator[](EntryId id) const {
    return *reinterpret_cast<PolicyNode*>(base + id * stride);
  }
};

struct Use {
  EntryId id;
  std::uint64_t hash;
  std::uint64_t bytes;
};

class Policy {
 public:
  struct Put {
    Use use;
    bool existed;
  };

  static std::size_t memory_bytes(std::uint64_t max_objects);
  Policy(std::byte* memory, std::uint64_t max_objects, NodeTable nodes);

  void stored(std::span<const Put> batch);
  void read(const Use& use);
  EntryId victim();
  void evicted(const Use& use);
  void removed(const Use& use);
  void postpone(EntryId id);
  void rebuild(std::span<const Use> live);
  void check(std::span<const Use> live, std::vector<std::string>& problems) const;
  [[nodiscard]] std::uint64_t touched_bytes() const;

 private:
  struct State;
  void link(EntryId id);
  void unlink(EntryId id);

  State* state_;
  NodeTable nodes_;
};

}  // namespace npukit::store
