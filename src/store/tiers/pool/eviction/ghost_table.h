#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "store/tiers/pool/eviction/node.h"
#include "store/tiers/pool/eviction/usage.h"

namespace npukit::store {

struct Ghost {
  Stamp used_at;
  Usage usage;
  bool early;  // It was evicted while LRU would have kept it.
  bool chunk;  // It began a put that was taken for a later chunk, and so was made older.
};

// Remembers recently evicted keys in a lossy hash table, where a full bucket forgets its oldest.
// Any bytes are a valid table, so it needs no repair after a crash, and no move when it grows.
class GhostTable {
 public:
  struct Slot {
    std::uint64_t fingerprint : 17;  // It is 0 in a free slot.
    std::uint64_t grade : 3;
    std::uint64_t origin : 2;
    std::uint64_t pace : 8;
    std::uint64_t early : 1;
    std::uint64_t chunk : 1;
    std::uint64_t used_at : 32;  // It has the stamp's low bits.
  };
  using Bucket = std::array<Slot, 8>;
  static_assert(sizeof(Bucket) == 64);

  // Returns the size for a pool that is full at `live_keys`: 40 bytes a key, and 1 MiB at least.
  static std::uint64_t buckets_for(std::uint64_t live_keys);

  // `bucket_count` is below 2^32. With none, remember() must not be called. prefetch() does not
  // read the clock, and so needs no lock.
  GhostTable(Bucket* buckets, std::uint64_t bucket_count, const Stamp* now)
      : buckets_(buckets), bucket_count_(bucket_count), now_(now) {}

  void remember(std::uint64_t hash, const Ghost& ghost);
  [[nodiscard]] std::optional<Ghost> find(std::uint64_t hash) const;
  // Finds the key's ghost, and forgets it.
  std::optional<Ghost> take(std::uint64_t hash);
  void prefetch(std::uint64_t hash) const;

 private:
  [[nodiscard]] Bucket& bucket_of(std::uint64_t hash) const;
  [[nodiscard]] Slot* slot_of(std::uint64_t hash) const;
  [[nodiscard]] Stamp age_of(Slot slot) const;
  [[nodiscard]] Ghost ghost_in(Slot slot) const;

  Bucket* buckets_;
  std::uint64_t bucket_count_;
  const Stamp* now_;
};

}  // namespace npukit::store
