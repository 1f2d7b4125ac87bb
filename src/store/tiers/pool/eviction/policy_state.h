#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/size.h"
#include "store/tiers/pool/eviction/node.h"
#include "store/tiers/pool/eviction/recency_stack.h"
#include "store/tiers/pool/eviction/tuner.h"

namespace npukit::store {

// Each use earns one unit of credit, so we may fall behind LRU by 0.9% of uses.
inline constexpr std::int64_t kCreditPerHit = 110;

struct ClassList {
  EntryId oldest;
  EntryId newest;
};

// Tracks the latest reads while each is of the parent of the one before, which is a prefix being
// read from its tail to its head.
struct ReadRun {
  Stamp first_stamp;
  EntryId tail;  // It is 0 if there is no run.
  EntryId head;
  EntryId guessed_parent;  // It is the head's parent, if that was a guess until this read.
  std::uint32_t unused;
};

struct PolicyState {
  Stamp clock;
  Stamp last_put_at;  // It is the first stamp of the latest put batch.
  std::uint64_t live_keys;
  std::uint64_t live_weight;
  std::uint64_t capacity;       // It is the live weight when the pool was last full.
  std::uint64_t ghost_buckets;  // It is 0 until the first eviction.
  // This is our hits less LRU's, times kCreditPerHit, plus what uses have earned.
  std::int64_t credit;
  std::uint32_t evicted_since_put;
  // It is positive while puts have mostly extended the prefix that was read just before.
  std::int32_t extension_votes;
  ReadRun run;
  std::array<ClassList, kClasses> lists;
  Tuner tuner;
  RecencyStack stack;

  [[nodiscard]] bool has_been_full() const { return ghost_buckets != 0; }
  // Old gains must not pay for a long run of losses.
  [[nodiscard]] std::int64_t max_credit() const {
    return static_cast<std::int64_t>(2 * live_keys + 256) * kCreditPerHit;
  }
  // Returns what we would lose if every key that LRU has and we lack came back.
  [[nodiscard]] std::int64_t credit_at_risk() const {
    return static_cast<std::int64_t>(stack.early_ghosts()) * kCreditPerHit;
  }
};
static_assert(std::is_trivially_copyable_v<PolicyState> && std::is_standard_layout_v<PolicyState>);
static_assert(offsetof(PolicyState, run) == 64 && offsetof(PolicyState, lists) == 88);
static_assert(offsetof(PolicyState, tuner) == 136 && offsetof(PolicyState, stack) == 4112);
static_assert(sizeof(PolicyState) == 36912);

inline constexpr std::size_t kGhostTableOffset = 64 * kKiB;

}  // namespace npukit::store
