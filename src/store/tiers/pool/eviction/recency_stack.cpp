#include "store/tiers/pool/eviction/recency_stack.h"

#include <algorithm>
#include <numeric>

namespace npukit::store {
namespace {

// Bands that LRU keeps are this much finer than the capacity, the rest than their own depth.
constexpr std::uint64_t kBandsPerCapacity = 128;
constexpr std::uint64_t kBandsPerDepth = 16;
constexpr std::uint64_t kBandsPerCompaction = 4;

constexpr double kFirstLevelEnd = 1.0 / 32;
constexpr double kLevelRatio = 1.189207115002721;  // It is the fourth root of 2.

std::uint64_t weight_of(const Band& band) {
  return std::accumulate(band.weight.begin(), band.weight.end(), std::uint64_t{0});
}

void absorb_older(Band& band, const Band& older) {
  band.first_stamp = older.first_stamp;
  band.early_ghosts += older.early_ghosts;
  for (std::uint32_t c = 0; c < kClasses; ++c) band.weight[c] += older.weight[c];
}

}  // namespace

void RecencyStack::push(Stamp stamp, std::uint32_t reuse_class, std::uint64_t weight,
                        std::uint64_t capacity) {
  if (count_ == 0 || weight_of(bands_[count_ - 1]) * kBandsPerCapacity >= capacity) {
    if (++bands_opened_ % kBandsPerCompaction == 0 || count_ == kMaxBands) compact(capacity);
    bands_[count_++] = {.first_stamp = stamp};
  }
  bands_[count_ - 1].weight[reuse_class] += weight;
  kept_weight_ += weight;
}

void RecencyStack::let_lru_evict(std::uint64_t capacity) {
  while (first_kept_ + 1 < count_ && kept_weight_ - weight_of(bands_[first_kept_]) >= capacity) {
    kept_weight_ -= weight_of(bands_[first_kept_]);
    early_ghosts_ -= bands_[first_kept_].early_ghosts;
    ++first_kept_;
  }
}

void RecencyStack::erase(Stamp stamp, std::uint32_t reuse_class, std::uint64_t weight) {
  if (count_ == 0 || stamp < bands_[0].first_stamp) return;
  std::uint64_t& counted = bands_[index_of(stamp)].weight[reuse_class];
  // A ghost may return with another size, or be another key's.
  weight = std::min(weight, counted);
  counted -= weight;
  if (lru_keeps(stamp)) kept_weight_ -= weight;
}

std::uint32_t RecencyStack::level(Stamp stamp) const {
  std::uint32_t guess = 0;
  return level(stamp, guess);
}

void RecencyStack::add_early_ghost(Stamp stamp) {
  ++bands_[index_of(stamp)].early_ghosts;
  ++early_ghosts_;
}

void RecencyStack::drop_early_ghost(Stamp stamp) {
  Band& band = bands_[index_of(stamp)];
  if (band.early_ghosts == 0) return;
  --band.early_ghosts;
  --early_ghosts_;
}

bool RecencyStack::valid(Stamp now) const {
  if (count_ > kMaxBands || first_kept_ >= std::max(count_, 1U)) return false;
  std::uint64_t kept_weight = 0;
  std::uint64_t early_ghosts = 0;
  Stamp previous = 0;
  for (std::uint32_t i = 0; i < count_; ++i) {
    const Band& band = bands_[i];
    if (band.first_stamp <= previous || band.level >= kLevels) return false;
    previous = band.first_stamp;
    if (i < first_kept_) continue;
    kept_weight += weight_of(band);
    early_ghosts += band.early_ghosts;
  }
  return previous <= now && kept_weight == kept_weight_ && early_ghosts == early_ghosts_;
}

std::uint32_t RecencyStack::index_of(Stamp stamp) const {
  // This is a binary search with no branch to mispredict.
  std::uint32_t index = 0;
  for (std::uint32_t span = count_; span > 1; span -= span / 2) {
    index += bands_[index + span / 2].first_stamp <= stamp ? span / 2 : 0;
  }
  return index;
}

// Merges thin bands, sets levels and drops what is too deep, from the top. It leaves a free band.
void RecencyStack::compact(std::uint64_t capacity) {
  std::uint32_t oldest = count_;  // The finished bands are [oldest, count_).
  std::uint32_t kept = 0;
  std::uint64_t depth = 0;
  std::uint64_t thickness = 0;  // It is the weight of bands_[oldest].
  std::uint32_t level = 0;
  double level_end = static_cast<double>(capacity) * kFirstLevelEnd;
  for (std::uint32_t i = count_; i-- > 0;) {
    const bool is_kept = i >= first_kept_;
    const std::uint64_t weight = weight_of(bands_[i]);
    while (level < kLevels && static_cast<double>(depth) >= level_end) {
      ++level;
      level_end *= kLevelRatio;
    }
    const bool no_space = count_ - oldest == kMaxBands - 1;
    if (!is_kept && (level == kLevels || no_space)) break;

    const std::uint64_t limit = is_kept ? capacity / kBandsPerCapacity : depth / kBandsPerDepth;
    const bool same_side = oldest != count_ && i + 1 != first_kept_;
    if (same_side && (thickness + weight <= limit || weight == 0 || no_space)) {
      absorb_older(bands_[oldest], bands_[i]);
      thickness += weight;
    } else {
      bands_[--oldest] = bands_[i];
      bands_[oldest].level = std::min(level, kLevels - 1);
      thickness = weight;
      if (is_kept) ++kept;
    }
    depth += weight;
  }
  if (oldest != 0) std::copy(bands_.begin() + oldest, bands_.begin() + count_, bands_.begin());
  count_ -= oldest;
  first_kept_ = count_ - kept;
}

}  // namespace npukit::store
