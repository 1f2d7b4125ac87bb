#include "store/tiers/pool/eviction/ghost_table.h"

#include <algorithm>
#include <utility>

#include "base/prefetch.h"
#include "base/size.h"

namespace npukit::store {
namespace {

constexpr std::uint64_t kGhostsPerKey = 5;
constexpr std::uint64_t kFingerprintMask = (std::uint64_t{1} << 17) - 1;
constexpr Stamp kStampMask = (Stamp{1} << 32) - 1;

std::uint64_t fingerprint_of(std::uint64_t hash) {
  return std::max<std::uint64_t>(hash & kFingerprintMask, 1);
}

}  // namespace

std::uint64_t GhostTable::buckets_for(std::uint64_t live_keys) {
  return std::max<std::uint64_t>(live_keys * kGhostsPerKey * sizeof(Slot), kMiB) / sizeof(Bucket);
}

GhostTable::Bucket& GhostTable::bucket_of(std::uint64_t hash) const {
  return buckets_[((hash >> 32) * bucket_count_) >> 32];
}

Stamp GhostTable::age_of(Slot slot) const { return (*now_ - slot.used_at) & kStampMask; }

void GhostTable::prefetch(std::uint64_t hash) const { prefetch_line(&bucket_of(hash)); }

void GhostTable::remember(std::uint64_t hash, const Ghost& ghost) {
  // Free slots go first, then the oldest ghost.
  Slot& slot = *std::ranges::max_element(bucket_of(hash), {}, [&](Slot candidate) {
    return candidate.fingerprint == 0 ? kStampMask + 1 : age_of(candidate);
  });
  slot = {.fingerprint = fingerprint_of(hash),
          .grade = ghost.usage.grade,
          .origin = static_cast<std::uint64_t>(ghost.usage.origin),
          .pace = ghost.usage.pace,
          .early = ghost.early,
          .chunk = ghost.chunk,
          .used_at = ghost.used_at & kStampMask};
}

std::optional<Ghost> GhostTable::find(std::uint64_t hash) const {
  const Slot* const slot = slot_of(hash);
  return slot != nullptr ? std::optional(ghost_in(*slot)) : std::nullopt;
}

std::optional<Ghost> GhostTable::take(std::uint64_t hash) {
  Slot* const slot = slot_of(hash);
  return slot != nullptr ? std::optional(ghost_in(std::exchange(*slot, {}))) : std::nullopt;
}

GhostTable::Slot* GhostTable::slot_of(std::uint64_t hash) const {
  if (bucket_count_ == 0) return nullptr;
  for (Slot& slot : bucket_of(hash)) {
    if (slot.fingerprint == fingerprint_of(hash)) return &slot;
  }
  return nullptr;
}

Ghost GhostTable::ghost_in(Slot slot) const {
  return {.used_at = *now_ - std::min(age_of(slot), *now_),
          .usage = {static_cast<std::uint8_t>(slot.grade), static_cast<std::uint8_t>(slot.pace),
                    static_cast<Origin>(slot.origin)},
          .early = slot.early != 0,
          .chunk = slot.chunk != 0};
}

}  // namespace npukit::store
