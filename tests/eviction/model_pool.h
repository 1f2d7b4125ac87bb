// A pool reduced to what the policy sees: it holds no values, and calls the policy as the real one
// does.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "store/tiers/pool/eviction/policy.h"

namespace npukit::test {

using Key = std::uint32_t;  // Small, because it indexes a table.

class ModelPool {
 public:
  struct Options {
    std::uint64_t space;  // In blocks of kBlockBytes.
    std::uint64_t hash_seed = 0;
    std::uint64_t max_objects = std::uint64_t{16} << 20;
  };
  static constexpr std::uint64_t kBlockBytes = 4096;

  explicit ModelPool(const Options& options);

  [[nodiscard]] bool contains(Key key) const { return key < ids_.size() && ids_[key] != 0; }
  [[nodiscard]] std::size_t longest_prefix(std::span<const Key> keys) const;
  // All must be stored.
  void get(std::span<const Key> keys);
  // The batch must fit in the pool.
  void put(std::span<const Key> keys, std::uint64_t bytes = kBlockBytes);
  void remove(Key key);
  Key evict();
  // Looks up, gets the prefix and puts as much of the rest as can fit. Returns the hits.
  std::size_t serve(std::span<const Key> request);
  void grow(std::uint64_t blocks) { capacity_ += blocks * kBlockBytes; }

  store::Policy& policy() { return policy_; }
  [[nodiscard]] std::vector<store::Use> live() const;
  [[nodiscard]] std::vector<std::string> problems() const;
  // Empties the pool.
  std::vector<Key> eviction_order();

  std::span<std::byte> region() { return {region_.get(), region_.get_deleter().bytes}; }
  store::PolicyNode& node(Key key) { return entries_[ids_[key]].node; }

 private:
  struct Entry {
    Key key;
    std::uint64_t bytes;
    store::PolicyNode node;
  };
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* memory) const { munmap(memory, bytes); }
  };

  static std::unique_ptr<std::byte, Unmap> map_zeros(std::size_t bytes);
  [[nodiscard]] std::uint64_t hash_of(Key key) const;
  [[nodiscard]] store::Use use_of(Key key) const;
  void release(Key key);

  std::uint64_t capacity_;
  std::uint64_t used_ = 0;
  std::uint64_t hash_seed_;
  std::vector<store::EntryId> ids_;  // By key.
  std::vector<Entry> entries_;       // Enough for a pool of values an eighth of a block in size.
  std::vector<store::EntryId> free_ids_;
  std::unique_ptr<std::byte, Unmap> region_;
  store::Policy policy_;
};

}  // namespace npukit::test
