#include "store/tiers/pool/eviction/recency_stack.h"

#include <algorithm>

namespace npukit::store {
namespace {

constexpr std::uint64_t kSlicesPerCapacity = 128;

}  // namespace

void RecencyStack::push(Stamp stamp, std::uint64_t weight, std::uint64_t capacity) {
  if (count_ == 0 || slices_[count_ - 1].weight * kSlicesPerCapacity >= capacity) {
    if (count_ == kMaxSlices) merge_thin_slices(capacity);
    slices_[count_++] = {.first_stamp = stamp};
  }
  slices_[count_ - 1].weight += weight;
  weight_ += weight;
}

void RecencyStack::let_lru_evict(std::uint64_t capacity) {
  std::uint32_t gone = 0;
  for (; gone + 1 < count_ && weight_ - slices_[gone].weight >= capacity; ++gone) {
    weight_ -= slices_[gone].weight;
    early_ghosts_ -= slices_[gone].early_ghosts;
  }
  if (gone == 0) return;
  std::shift_left(slices_.begin(), slices_.begin() + count_, gone);
  count_ -= gone;
}

void RecencyStack::erase(Stamp stamp, std::uint64_t weight) {
  if (!lru_keeps(stamp)) return;
  Slice& slice = slice_of(stamp);
  // A ghost may return with another size, or be another key's.
  weight = std::min(weight, slice.weight);
  slice.weight -= weight;
  weight_ -= weight;
}

void RecencyStack::add_early_ghost(Stamp stamp) {
  ++slice_of(stamp).early_ghosts;
  ++early_ghosts_;
}

void RecencyStack::drop_early_ghost(Stamp stamp) {
  Slice& slice = slice_of(stamp);
  if (slice.early_ghosts == 0) return;
  --slice.early_ghosts;
  --early_ghosts_;
}

bool RecencyStack::valid(Stamp now) const {
  if (count_ > kMaxSlices || found_ >= kMaxSlices) return false;
  Slice sum{};
  for (std::uint32_t i = 0; i < count_; ++i) {
    if (slices_[i].first_stamp <= sum.first_stamp) return false;
    sum = {slices_[i].first_stamp, sum.weight + slices_[i].weight,
           sum.early_ghosts + slices_[i].early_ghosts};
  }
  return sum.first_stamp <= now && sum.weight == weight_ && sum.early_ghosts == early_ghosts_;
}

RecencyStack::Slice& RecencyStack::slice_of(Stamp stamp) {
  if (found_ + 1 >= count_ || stamp < slices_[found_].first_stamp ||
      stamp >= slices_[found_ + 1].first_stamp) {
    // This is a binary search with no branch to mispredict.
    std::uint32_t index = 0;
    for (std::uint32_t span = count_; span > 1; span -= span / 2) {
      index += slices_[index + span / 2].first_stamp <= stamp ? span / 2 : 0;
    }
    found_ = index;
  }
  return slices_[found_];
}

// Of any two neighbours that remain, one is over half the limit, which frees a fifth of the slices.
void RecencyStack::merge_thin_slices(std::uint64_t capacity) {
  const std::uint64_t limit = std::max(capacity, weight_) / kSlicesPerCapacity;
  std::uint32_t last = 0;
  for (std::uint32_t i = 1; i < count_; ++i) {
    if (slices_[last].weight + slices_[i].weight > limit) {
      slices_[++last] = slices_[i];
    } else {
      slices_[last].weight += slices_[i].weight;
      slices_[last].early_ghosts += slices_[i].early_ghosts;
    }
  }
  count_ = last + 1;
}

}  // namespace npukit::store
