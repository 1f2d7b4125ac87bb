#pragma once

#include <array>
#include <cstdint>

#include "store/tiers/pool/eviction/node.h"
#include "store/tiers/pool/eviction/return_model.h"

namespace npukit::store {

// Cuts the past into bands, which are longer the older they are. Time is the weight of the keys
// used, so the traffic's speed does not matter. In shared memory, all zeros is empty.
class Timeline {
 public:
  static constexpr std::uint32_t kMaxBands = 128;

  // Describes, by class, the keys whose last use was in one band.
  struct Keys {
    std::uint64_t stored_classes;         // It has a bit for each class that has a first entry.
    std::array<EntryId, kClasses> first;  // It is the oldest stored one.
    ClassWeights weights;                 // Evicted keys count too.
  };
  struct Band {
    Stamp first_stamp;
    std::uint64_t start;
    std::uint32_t level;  // The oldest band is at kLevels, and takes in those that get there.
    std::uint32_t slot;   // It is the index of its keys, which stay in place when bands merge.
  };

  [[nodiscard]] std::uint64_t newest_length() const { return now_ - bands_[count_ - 1].start; }
  void pass(std::uint64_t weight) { now_ += weight; }

  // The oldest band is number 0. Numbers change only in open().
  [[nodiscard]] std::uint32_t size() const { return count_; }
  [[nodiscard]] const Band& operator[](std::uint32_t band) const { return bands_[band]; }
  [[nodiscard]] Keys& keys(std::uint32_t band) { return keys_[bands_[band].slot]; }
  [[nodiscard]] std::uint32_t band_of(Stamp stamp) {
    if (!holds(found_, stamp)) found_ = search(stamp);
    return found_;
  }
  [[nodiscard]] bool holds(std::uint32_t band, Stamp stamp) const {
    return stamp >= bands_[band].first_stamp &&
           (band + 1 == count_ || stamp < bands_[band + 1].first_stamp);
  }

  // Returns the level that a band other than the newest will have, once this much more is used.
  [[nodiscard]] std::uint32_t level_after(std::uint32_t band, std::uint64_t weight,
                                          std::uint64_t capacity) const;

  // Starts a band, ages the others, and tells the model which keys have not returned.
  void open(Stamp first_stamp, std::uint64_t capacity, ReturnModel& model);
  // Leaves one band for all that came before the stamp, and one that starts there.
  void reset(Stamp first_stamp);

  // Tells whether the bands' invariants hold, whatever their bytes are.
  [[nodiscard]] bool valid(Stamp clock) const;

 private:
  [[nodiscard]] std::uint32_t search(Stamp stamp) const;
  void merge_thin_bands();

  std::uint64_t now_;
  std::uint64_t mean_length_;
  std::uint32_t count_;
  std::uint32_t found_;                // The keys of a batch are mostly in one band.
  std::array<Band, kMaxBands> bands_;  // Those past the count hold the free slots.
  std::array<Keys, kMaxBands> keys_;
};

}  // namespace npukit::store
