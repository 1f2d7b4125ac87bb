#pragma once

#include <array>
#include <cstdint>

#include "store/tiers/pool/eviction/recency_stack.h"

namespace npukit::store {

// Learns how much longer each class should stay than the one below. In shared memory, all zeros
// means LRU. Its counts do not depend on what was evicted, so it can judge bonuses untried.
class Tuner {
 public:
  // Each class may sink this many levels deeper than class 0. They never fall as the class rises: a
  // prefix's head has been reused as often as its tail, and must outlast it.
  using Bonuses = std::array<std::uint32_t, kClasses>;

  [[nodiscard]] const Bonuses& bonuses() const { return bonuses_; }

  // A key of this class was used again at this level, whether or not we still had it.
  void count_reuse(std::uint32_t reuse_class, std::uint32_t level);
  // Call after each use. Once a round, it samples the stack and reconsiders one class's bonus.
  void advance(const RecencyStack& stack, std::uint64_t live_keys, std::uint64_t capacity);

  // Tells whether the tuner's invariants hold, whatever its bytes are.
  [[nodiscard]] bool valid() const;

 private:
  // Sums one class at one level over past rounds, in which old rounds fade.
  struct Cell {
    double reuses;
    double space;  // It is a share of the capacity.
  };

  void sample(const RecencyStack& stack, std::uint64_t capacity);
  void fade(std::uint64_t live_keys);
  void reconsider(std::uint32_t reuse_class);
  [[nodiscard]] bool new_tails_are_dead() const;
  // Returns the hits that these bonuses would have had.
  [[nodiscard]] double predict(const Bonuses& bonuses) const;

  Bonuses bonuses_;
  std::uint64_t uses_;
  double rounds_;  // It fades as the cells do, so it is the capacity in their units.
  std::array<std::array<Cell, kLevels>, kClasses> cells_;
};

}  // namespace npukit::store
