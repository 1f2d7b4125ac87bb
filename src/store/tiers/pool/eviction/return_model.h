#pragma once

#include <array>
#include <cstdint>

#include "store/tiers/pool/eviction/usage.h"

namespace npukit::store {

using ClassWeights = std::array<std::uint64_t, kClasses>;

// Returns the age at which a level ends, in capacities.
double level_end(std::uint32_t level);

// Learns at what ages each class of keys returns, and so what a key is worth. Evicted keys count
// too, so the counts do not depend on what was evicted. In shared memory, all zeros is untaught.
class ReturnModel {
 public:
  // Returns the hits to expect from each unit of space and time, if the key is kept for as long as
  // makes this highest.
  [[nodiscard]] float worth(std::uint32_t class_index, std::uint32_t level) const {
    return level < kLevels ? worth_[level][class_index] : 0;
  }

  // Until its first update, the policy is LRU.
  [[nodiscard]] bool has_learnt() const { return was_updated_ != 0; }

  // Counts a new key, and returns its usage. `prefix` is that of the keys before it.
  Usage admit(Usage prefix, bool ends_batch);
  void count_return(Usage usage, std::uint32_t level, std::uint64_t weight);
  // Keys of these weights have passed the level without a return.
  void count_absent(std::uint32_t level, const ClassWeights& weights);
  // A band has ended, in which keys of these weights were used.
  void count_band(const ClassWeights& weights);
  // Works out every worth again, and lets the counts fade.
  void update();

  // Tells whether the model's invariants hold, whatever its bytes are.
  [[nodiscard]] bool valid() const;

 private:
  using ByClass = std::array<double, kClasses>;
  struct NewKeys {
    double put;
    double returned;
  };

  // Returns the chance that a key which gets to the level returns in it.
  [[nodiscard]] ByClass chances_at(std::uint32_t level, const ByClass& samples_per_weight) const;
  void appraise(std::uint32_t class_index, const std::array<ByClass, kLevels>& chances);
  void fade();

  std::array<NewKeys, 4> new_keys_;  // There is one for each Origin.
  std::uint32_t was_updated_;
  std::uint32_t unfaded_bands_;
  ByClass bands_;  // These count the bands that had keys of the class, and those keys' weight.
  ByClass band_weight_;
  std::array<ByClass, kLevels> returned_;
  std::array<ByClass, kLevels> absent_;
  std::array<std::array<float, kClasses>, kLevels> worth_;
};

}  // namespace npukit::store
