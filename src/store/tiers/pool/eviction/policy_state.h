#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/size.h"
#include "store/tiers/pool/eviction/node.h"
#include "store/tiers/pool/eviction/recency_stack.h"
#include "store/tiers/pool/eviction/request.h"
#include "store/tiers/pool/eviction/return_model.h"
#include "store/tiers/pool/eviction/timeline.h"

namespace npukit::store {

// Each use earns one unit of credit, so we may fall behind LRU by 0.9% of uses.
inline constexpr std::int64_t kCreditPerHit = 110;
// A band lasts until this share of the capacity has been used, and so does a key's grace.
inline constexpr std::uint64_t kBandsPerCapacity = 16;

struct ClassList {
  EntryId oldest;
  EntryId newest;
  Stamp oldest_use;
};

// These are the stored keys of one class in one band. They are evicted oldest first.
struct Cohort {
  enum class Choice : std::uint8_t { Due, Made, None };

  std::uint8_t band;
  std::uint8_t class_index;
  Choice choice;
};

// A rebuild works out all of this again.
struct PolicyOrder {
  std::uint64_t live_keys;
  std::uint64_t live_weight;
  std::uint64_t capacity;  // These two are the live weight and keys when the pool was last full.
  std::uint64_t capacity_keys;
  std::uint64_t expected_weight;  // A request is making space, and will put about this much.
  std::uint64_t uses;             // It counts returns and new keys.
  std::uint64_t band_opened_at;   // These two are counts of uses.
  std::uint64_t model_updated_at;
  std::uint64_t listed_classes;  // It has a bit for each list that is not empty.
  // It is positive while puts have mostly extended the prefix that was read just before.
  std::int16_t extension_votes;
  // It is positive while puts that looked like chunks have been read as parts of one prefix.
  std::int16_t chunk_votes;
  bool has_gap : 1;      // The puts since the last get have had a key that LRU would have kept.
  bool follows_put : 1;  // The put that is making space may be the next chunk of the one before.
  bool evicted_since_put;
  bool puts_are_equal;  // The latest request began with a put as long as the one before.
  Usage prefix;         // It is that of the latest request's last key that had returned.
  // These are the cheapest cohorts: of those that LRU has evicted too, and of all.
  std::array<Cohort, 2> cheapest;
  Request request;
  std::array<ClassList, kClasses> lists;
};

struct PolicyState : PolicyOrder {
  Stamp clock;
  // It is 0 until the first eviction. It is read without the lock too, through an atomic_ref.
  std::uint64_t ghost_buckets;
  // This is our hits less LRU's, times kCreditPerHit, plus what uses have earned.
  std::int64_t credit;
  RecencyStack stack;
  Timeline timeline;
  ReturnModel model;
  Stamp rebuild_stamp;  // It is the first stamp of a rebuild that has not ended, or 0.

  // Old gains must not pay for a long run of losses.
  [[nodiscard]] std::int64_t max_credit() const {
    return static_cast<std::int64_t>(2 * capacity_keys + 256) * kCreditPerHit;
  }
  // Returns what we would lose if every key that LRU has and we lack came back.
  [[nodiscard]] std::int64_t credit_at_risk() const {
    return static_cast<std::int64_t>(stack.early_ghosts()) * kCreditPerHit;
  }
};
static_assert(std::is_trivially_copyable_v<PolicyState>);
static_assert(sizeof(PolicyOrder) == 1144 && sizeof(RecencyStack) == 7704);
static_assert(sizeof(Timeline) == 98328 && sizeof(ReturnModel) == 53512);

inline constexpr std::size_t kGhostTableOffset = 192 * kKiB;
static_assert(sizeof(PolicyState) <= kGhostTableOffset);

}  // namespace npukit::store
