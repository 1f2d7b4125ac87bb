#pragma once

#include <span>

#include "base/prefetch.h"
#include "store/core/digest.h"
#include "store/tiers/pool/index/entry_table.h"

namespace npukit::store {

// Maps keys to entries by linear hashing. It grows one bucket at a time, so its memory follows the
// number of keys and no insertion pauses to rehash. Every change is a sequence of single stores,
// after each of which all live entries can be found. So look-ups need no lock and never wait,
// whether the writer is running, stopped or dead. A slot is only a hint: the entry decides.
class KeyTable {
 public:
  static std::uint64_t max_buckets(std::uint64_t max_objects);
  static std::uint64_t max_overflow_buckets(std::uint64_t max_objects);

  KeyTable(KeyTableState& state, std::byte* buckets, std::byte* overflow, EntryTable entries)
      : state_(&state),
        buckets_(reinterpret_cast<Bucket*>(buckets)),
        overflow_(reinterpret_cast<Bucket*>(overflow)),
        entries_(entries) {}

  [[nodiscard]] Found find(const Key& key) const;
  // Finds many keys, with their cache misses overlapped.
  void find(std::span<const std::string_view> keys, std::span<Found> found,
            NamespaceId space = 0) const;
  void prefetch(std::uint64_t hash) const { prefetch_line(&home(hash)); }

  [[nodiscard]] std::uint64_t bucket_bytes() const { return bucket_count() * sizeof(Bucket); }
  [[nodiscard]] std::uint64_t overflow_bytes() const;

  // The rest needs the writer lock.

  [[nodiscard]] Found find(const Digest& key) const;
  // Insert before the entry becomes live, and erase after it has ceased to be.
  void insert(EntryId id);
  void erase(EntryId id);
  void grow_for(std::uint64_t objects);
  // Drops what a dead writer left behind: slots of entries that are not live, and half a split.
  void repair(const EntrySet& live);
  void check(std::vector<std::string>& problems) const;

 private:
  static constexpr std::uint32_t kFirstBuckets = 64;

  static std::uint32_t bucket_for(std::uint64_t hash, std::uint32_t buckets) {
    const std::uint32_t half = std::bit_floor(buckets);
    const std::uint32_t index = hash & (2 * half - 1);
    return index < buckets ? index : index - half;
  }
  [[nodiscard]] std::uint32_t bucket_count() const {
    return kFirstBuckets + state_->added_buckets.load(std::memory_order_acquire);
  }
  [[nodiscard]] Bucket& home(std::uint64_t hash) const {
    return buckets_[bucket_for(hash, bucket_count())];
  }
  [[nodiscard]] Bucket* next(const Bucket& bucket) const {
    const std::uint32_t index = bucket.overflow.load(std::memory_order_acquire);
    return index == 0 ? nullptr : &overflow_[index];
  }

  template <typename Visit>
  void for_each_slot(Bucket& first, Visit visit) const;
  template <typename Predicate>
  void erase_if(Bucket& first, Predicate unwanted);
  void add_slot(Bucket& first, std::uint64_t slot);
  void free_overflow(std::uint32_t index);
  void split();

  KeyTableState* state_;
  Bucket* buckets_;
  Bucket* overflow_;
  EntryTable entries_;
};

}  // namespace npukit::store
