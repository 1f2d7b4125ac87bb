#pragma once

#include <algorithm>
#include <bit>
#include <optional>

#include "base/ordering.h"
#include "base/prefetch.h"
#include "npukit/namespace.h"
#include "store/core/clock.h"

namespace npukit::store {

// Remembers why keys left the pool, in a lossy table where a full bucket forgets its oldest value.
// It only explains misses, so it needs no lock and no repair.
class History {
 public:
  struct Departure {
    KeyState reason;
    WallTime put_at;
  };

  static std::uint64_t bytes_for(std::uint64_t max_objects) {
    return std::clamp<std::uint64_t>(std::bit_ceil(max_objects), 1024, 65536) * sizeof(Bucket);
  }
  History(std::byte* memory, std::uint64_t max_objects)
      : buckets_(reinterpret_cast<Bucket*>(memory)),
        mask_(bytes_for(max_objects) / sizeof(Bucket) - 1) {}

  void prefetch(std::uint64_t hash) const { prefetch_line(&bucket_of(hash)); }

  void remember(std::uint64_t hash, Departure departure) const {
    Slot& slot = *std::ranges::min_element(bucket_of(hash), {}, [hash](const Slot& other) {
      return other.is_for(hash) ? -1 : other.put_at.load(kRelaxed);
    });
    slot.word.store((hash & ~kReasonMask) | static_cast<std::uint64_t>(departure.reason), kRelaxed);
    slot.put_at.store(departure.put_at, kRelaxed);
  }

  [[nodiscard]] std::optional<Departure> find(std::uint64_t hash) const {
    for (const Slot& slot : bucket_of(hash)) {
      if (!slot.is_for(hash)) continue;
      return Departure{static_cast<KeyState>(slot.word.load(kRelaxed) & kReasonMask),
                       slot.put_at.load(kRelaxed)};
    }
    return std::nullopt;
  }

 private:
  static constexpr std::uint64_t kReasonMask = 3;

  struct Slot {
    [[nodiscard]] bool is_for(std::uint64_t hash) const {
      return (word.load(kRelaxed) ^ hash) <= kReasonMask;
    }
    std::atomic<std::uint64_t> word;  // It is the key's hash, with the reason in its low bits.
    std::atomic<WallTime> put_at;
  };
  using Bucket = std::array<Slot, 4>;

  [[nodiscard]] Bucket& bucket_of(std::uint64_t hash) const { return buckets_[hash >> 32 & mask_]; }

  Bucket* buckets_;
  std::uint64_t mask_;
};

}  // namespace npukit::store
