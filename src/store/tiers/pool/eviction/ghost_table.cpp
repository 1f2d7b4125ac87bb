#include "store/tiers/pool/eviction/ghost_table.h"

#include <algorithm>

#include "base/prefetch.h"
#include "base/size.h"

namespace npukit::store {
namespace {

constexpr std::uint64_t kGhostsPerKey = 5;
constexpr std::uint64_t kFingerprintMask = (std::uint64_t{1} << 20) - 1;
constexpr Stamp kStampMask = (Stamp{1} << 40) - 1;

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

Stamp GhostTable::age_of(Slot slot) const { return (now_ - slot.used_at) & kStampMask; }

void GhostTable::prefetch(std::uint64_t hash) const { prefetch_line(&bucket_of(hash)); }

void GhostTable::remember(std::uint64_t hash, const Ghost& ghost) {
  // Free slots go first, then the oldest ghost.
  Slot& slot = *std::ranges::max_element(bucket_of(hash), {}, [&](Slot candidate) {
    return candidate.fingerprint == 0 ? kStampMask + 1 : age_of(candidate);
  });
  slot = {.fingerprint = fingerprint_of(hash),
          .reuse_class = ghost.reuse_class,
          .early = ghost.early,
          .used_at = ghost.used_at & kStampMask};
}

std::optional<Ghost> GhostTable::take(std::uint64_t hash) {
  if (bucket_count_ == 0) return std::nullopt;
  for (Slot& slot : bucket_of(hash)) {
    if (slot.fingerprint != fingerprint_of(hash)) continue;
    const Ghost ghost{.used_at = now_ - std::min(age_of(slot), now_),
                      .reuse_class = std::min<std::uint32_t>(slot.reuse_class, kClasses - 1),
                      .early = slot.early != 0};
    slot = {};
    return ghost;
  }
  return std::nullopt;
}

}  // namespace npukit::store
