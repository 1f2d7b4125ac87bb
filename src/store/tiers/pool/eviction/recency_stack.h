#pragma once

#include <array>
#include <cstdint>

#include "store/tiers/pool/eviction/node.h"

namespace npukit::store {

// Follows what LRU would keep, whether we have stored or evicted it. It lives in shared memory,
// where all zeros is empty. It counts keys and does not list them, so its size is fixed.
class RecencyStack {
 public:
  // Puts a key on top. Stamps must ascend.
  void push(Stamp stamp, std::uint64_t weight, std::uint64_t capacity);
  void erase(Stamp stamp, std::uint64_t weight);
  // Call after a put. Between puts LRU evicts nothing, so all of a read batch is judged alike.
  void let_lru_evict(std::uint64_t capacity);

  // Returns false only if LRU has surely evicted the key.
  [[nodiscard]] bool lru_keeps(Stamp stamp) const {
    return count_ != 0 && stamp >= slices_[0].first_stamp;
  }

  // Early ghosts are the keys that LRU has and we lack. Both calls need lru_keeps(stamp).
  void add_early_ghost(Stamp stamp);
  void drop_early_ghost(Stamp stamp);
  [[nodiscard]] std::uint64_t early_ghosts() const { return early_ghosts_; }

  // Tells whether the stack's invariants hold, whatever its bytes are.
  [[nodiscard]] bool valid(Stamp now) const;

 private:
  static constexpr std::uint32_t kMaxSlices = 320;

  // Counts the keys whose last use was between its first stamp and the next slice's.
  struct Slice {
    Stamp first_stamp;
    std::uint64_t weight;
    std::uint64_t early_ghosts;
  };

  // It needs lru_keeps(stamp).
  [[nodiscard]] Slice& slice_of(Stamp stamp);
  void merge_thin_slices(std::uint64_t capacity);

  std::uint32_t count_;
  std::uint32_t found_;   // The keys of a batch are mostly in one slice.
  std::uint64_t weight_;  // These two sum the slices.
  std::uint64_t early_ghosts_;
  std::array<Slice, kMaxSlices> slices_;  // The oldest is first.
};

}  // namespace npukit::store
