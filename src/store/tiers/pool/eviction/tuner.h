// Learns how much longer each class of keys deserves to stay than the class below.
#pragma once

#include <array>
#include <cstdint>

#include "store/tiers/pool/eviction/recency_stack.h"

namespace npukit::store {

// Lives in shared memory; all zeros means LRU, with nothing learnt. What it counts does not depend
// on what was evicted, so it can judge any bonuses without trying them.
class Tuner {
 public:
  // How many levels deeper than class 0 each class may sink. They never fall as the class rises: a
  // prefix's head has been reused as often as its tail, and must outlast it.
  using Bonuses = std::array<std::uint32_t, kClasses>;

  [[nodiscard]] const Bonuses& bonuses() const { return bonuses_; }

  // A key of this class was used again at this level, whether or not we still had it.
  void count_reuse(std::uint32_t reuse_class, std::uint32_t level);
  // Call after each use. Once a round, it samples the stack and reconsiders one class's bonus.
  void advance(const RecencyStack& stack, std::uint64_t live_keys, std::uint64_t capacity);

  // Whether the tuner's invariants hold, whatever its bytes are.
  [[nodiscard]] bool valid() const;

 private:
  // One class at one level: sums over past rounds, in which old rounds fade.
  struct Cell {
    double reuses;
    double space;  // As a share of the capacity.
  };

  void sample(const RecencyStack& stack, std::uint64_t capacity);
  void fade(std::uint64_t live_keys);
  void reconsider(std::uint32_t reuse_class);
  [[nodiscard]] bool new_tails_are_dead() const;
  // The hits that these bonuses would have had.
  [[nodiscard]] double predict(const Bonuses& bonuses) const;

  Bonuses bonuses_;
  std::uint64_t uses_;
  double rounds_;  // Fades as the cells do, so it is the capacity in their units.
  std::array<std::array<Cell, kLevels>, kClasses> cells_;
};

}  // namespace npukit::store
