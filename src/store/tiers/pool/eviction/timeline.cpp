#include "store/tiers/pool/eviction/timeline.h"

#include <algorithm>
#include <bitset>
#include <utility>

namespace npukit::store {
namespace {

// A merged band lasts at most this share of its age.
constexpr std::uint64_t kBandsPerAge = 5;
constexpr std::uint64_t kBandsInMean = 64;

void absorb_newer(Timeline::Keys& keys, const Timeline::Keys& newer) {
  keys.stored_classes |= newer.stored_classes;
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    keys.first[c] = keys.first[c] != 0 ? keys.first[c] : newer.first[c];
    keys.weights[c] += newer.weights[c];
  }
}

}  // namespace

std::uint32_t Timeline::level_after(std::uint32_t band, std::uint64_t weight,
                                    std::uint64_t capacity) const {
  const std::uint64_t end = bands_[band + 1].start;
  const std::uint64_t half_length = (end - bands_[band].start) / 2;
  const auto age = static_cast<double>(now_ + weight - end + half_length);
  std::uint32_t level = bands_[band].level;
  while (level < kLevels && age >= level_end(level) * static_cast<double>(capacity)) ++level;
  return level;
}

void Timeline::open(Stamp first_stamp, std::uint64_t capacity, ReturnModel& model) {
  model.count_band(keys(count_ - 1).weights);
  // A long prompt does not delay the others' returns, so every band counts as of the mean length.
  const std::uint64_t length = newest_length();
  const std::uint64_t others = std::min<std::uint64_t>(count_ - 2, kBandsInMean - 1);
  mean_length_ = (mean_length_ * others + length) / (others + 1);
  now_ += mean_length_ - length;

  for (std::uint32_t i = 1; i + 1 < count_; ++i) {
    for (const std::uint32_t level = level_after(i, 0, capacity); bands_[i].level < level;) {
      model.count_absent(bands_[i].level++, keys(i).weights);
    }
  }
  merge_thin_bands();
  Band& band = bands_[count_++];
  band = {.first_stamp = first_stamp, .start = now_, .slot = band.slot};
  keys_[band.slot] = {};
}

void Timeline::reset(Stamp first_stamp) {
  now_ = mean_length_ = 0;
  count_ = 2;
  found_ = 0;
  for (std::uint32_t i = 0; i < kMaxBands; ++i) bands_[i] = {.slot = i};
  bands_[0].level = kLevels;
  bands_[1].first_stamp = first_stamp;
  keys_[0] = keys_[1] = {};
}

// It leaves a free band.
void Timeline::merge_thin_bands() {
  std::uint32_t last = 0;  // The finished bands are [0, last].
  for (std::uint32_t i = 1; i < count_; ++i) {
    const std::uint64_t end = i + 1 < count_ ? bands_[i + 1].start : now_;
    const bool is_thin = bands_[i].level == bands_[last].level &&
                         (last == 0 || (end - bands_[last].start) * kBandsPerAge <= now_ - end);
    if (is_thin || (i == 1 && count_ == kMaxBands)) {
      absorb_newer(keys(last), keys(i));
    } else {
      std::swap(bands_[++last], bands_[i]);
    }
  }
  count_ = last + 1;
  found_ = 0;
}

std::uint32_t Timeline::search(Stamp stamp) const {
  // This is a binary search with no branch to mispredict.
  std::uint32_t index = 0;
  for (std::uint32_t span = count_; span > 1; span -= span / 2) {
    index += bands_[index + span / 2].first_stamp <= stamp ? span / 2 : 0;
  }
  return index;
}

bool Timeline::valid(Stamp clock) const {
  if (count_ == 0) return found_ == 0;
  if (count_ < 2 || count_ > kMaxBands || found_ >= count_ || bands_[0].first_stamp != 0)
    return false;
  std::bitset<kMaxBands> slots;
  for (std::uint32_t i = 0; i < kMaxBands; ++i) {
    const Band& band = bands_[i];
    if (band.slot >= kMaxBands || band.level > kLevels) return false;
    slots.set(band.slot);
    if (i == 0 || i >= count_) continue;
    if (band.first_stamp <= bands_[i - 1].first_stamp || band.first_stamp > clock + 1) return false;
    if (band.start < bands_[i - 1].start || band.start > now_) return false;
  }
  return slots.all();
}

}  // namespace npukit::store
