// These choose the entry to evict.
#include <bit>
#include <limits>

#include "store/tiers/pool/eviction/policy.h"
#include "store/tiers/pool/eviction/policy_state.h"

namespace npukit::store {
namespace {

// Worths are estimates, so a newer band's keys go first only if they are worth clearly less.
constexpr float kClearlyLess = 0.9F;

}  // namespace

EntryId Policy::victim() {
  PolicyState& state = *state_;
  if (!state.model.has_learnt()) return oldest();
  const bool may_be_early = state.credit >= state.credit_at_risk() + kCreditPerHit;
  Cohort& cohort = state.cheapest[may_be_early ? 1 : 0];
  if (cohort.choice == Cohort::Choice::Made) {
    const EntryId id = first_of(cohort);
    if (id != 0 && (may_be_early || !state.stack.lru_keeps(nodes_[id].used_at))) return id;
  }
  if (cohort.choice != Cohort::Choice::None) cohort = cheapest_cohort(may_be_early);
  return cohort.choice == Cohort::Choice::Made ? first_of(cohort) : oldest();
}

EntryId Policy::oldest() const {
  const ClassList* found = nullptr;
  for (std::uint64_t rest = state_->listed_classes; rest != 0; rest &= rest - 1) {
    const ClassList& list = state_->lists[std::countr_zero(rest)];
    if (found == nullptr || list.oldest_use < found->oldest_use) found = &list;
  }
  return found != nullptr ? found->oldest : 0;
}

EntryId Policy::first_of(Cohort cohort) const {
  return state_->timeline.keys(cohort.band).first[cohort.class_index];
}

Cohort Policy::cheapest_cohort(bool may_be_early) const {
  PolicyState& state = *state_;
  Timeline& timeline = state.timeline;
  // The newest band is spared, and so is the one before until the newest is long enough.
  const bool is_long =
      (timeline.newest_length() + state.expected_weight) * kBandsPerCapacity >= state.capacity;
  const std::uint32_t spared = is_long ? 1 : 2;

  Cohort cheapest{.choice = Cohort::Choice::None};
  float least = std::numeric_limits<float>::infinity();
  Stamp least_used_at = 0;
  for (std::uint32_t band = 0; band + spared < timeline.size(); ++band) {
    if (!may_be_early && state.stack.lru_keeps(timeline[band].first_stamp)) break;
    const Timeline::Keys& keys = timeline.keys(band);
    if (keys.stored_classes == 0) continue;
    // Nothing returns before the put is over.
    const std::uint32_t level = timeline.level_after(band, state.expected_weight, state.capacity);
    float limit = least * kClearlyLess;
    for (std::uint64_t rest = keys.stored_classes; rest != 0; rest &= rest - 1) {
      const int c = std::countr_zero(rest);
      const float worth = state.model.worth(c, level);
      if (worth > limit) continue;
      const Stamp used_at = nodes_[keys.first[c]].used_at;
      if (worth == least && used_at > least_used_at) continue;
      if (!may_be_early && state.stack.lru_keeps(used_at)) continue;
      limit = least = worth;
      least_used_at = used_at;
      cheapest = {static_cast<std::uint8_t>(band), static_cast<std::uint8_t>(c),
                  Cohort::Choice::Made};
    }
  }
  return cheapest;
}

}  // namespace npukit::store
