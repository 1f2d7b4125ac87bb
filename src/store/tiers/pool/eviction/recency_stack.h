#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "store/tiers/pool/eviction/node.h"

namespace npukit::store {

// A key's depth is the weight of the keys used since it was; LRU keeps those less deep than the
// capacity. Levels measure depth on a log scale, four to a doubling. Level 0 ends at 1/32 of the
// capacity, and the last level at 32 times the capacity.
inline constexpr std::uint32_t kLevels = 41;

// Counts the keys whose last use was between this band's first stamp and the next band's.
struct Band {
  Stamp first_stamp;
  std::array<std::uint64_t, kClasses> weight;
  std::uint32_t early_ghosts;  // They were evicted before LRU would have, and are not back.
  std::uint32_t level;
};
static_assert(sizeof(Band) == 64);

// Approximates the LRU stack of all recent keys, stored or evicted. It lives in shared memory,
// where all zeros is empty. It counts keys and does not list them, so its size is fixed.
class RecencyStack {
 public:
  // Puts a key on top. Stamps must ascend.
  void push(Stamp stamp, std::uint32_t reuse_class, std::uint64_t weight, std::uint64_t capacity);
  void erase(Stamp stamp, std::uint32_t reuse_class, std::uint64_t weight);
  // Call after a put. Between puts LRU evicts nothing, so all of a read batch is judged alike.
  void let_lru_evict(std::uint64_t capacity);

  // Returns kLevels if the key has left the stack.
  [[nodiscard]] std::uint32_t level(Stamp stamp) const;
  // Does the same, with no search if the stamp is in band `guess`. It leaves the right band there.
  [[nodiscard]] std::uint32_t level(Stamp stamp, std::uint32_t& guess) const {
    if (guess + 1 >= count_ || stamp < bands_[guess].first_stamp ||
        stamp >= bands_[guess + 1].first_stamp) {
      if (count_ == 0 || stamp < bands_[0].first_stamp) return kLevels;
      guess = index_of(stamp);
    }
    return bands_[guess].level;
  }
  // Returns false only if LRU has surely evicted the key.
  [[nodiscard]] bool lru_keeps(Stamp stamp) const {
    return count_ != 0 && stamp >= bands_[first_kept_].first_stamp;
  }

  // Early ghosts are the keys that LRU has and we lack. Both calls need lru_keeps(stamp).
  void add_early_ghost(Stamp stamp);
  void drop_early_ghost(Stamp stamp);
  [[nodiscard]] std::uint64_t early_ghosts() const { return early_ghosts_; }

  // The oldest is first.
  [[nodiscard]] std::span<const Band> bands() const { return {bands_.data(), count_}; }
  // Tells whether the stack's invariants hold, whatever its bytes are.
  [[nodiscard]] bool valid(Stamp now) const;

 private:
  static constexpr std::uint32_t kMaxBands = 512;

  // The stamp must not be older than the first band.
  [[nodiscard]] std::uint32_t index_of(Stamp stamp) const;
  void compact(std::uint64_t capacity);

  std::uint32_t count_;
  std::uint32_t first_kept_;   // LRU has evicted all of the bands before this one.
  std::uint64_t kept_weight_;  // These two sum the bands from first_kept_ on.
  std::uint64_t early_ghosts_;
  std::uint64_t bands_opened_;
  std::array<Band, kMaxBands> bands_;
};

}  // namespace npukit::store
