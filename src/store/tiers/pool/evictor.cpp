#include "store/tiers/pool/evictor.h"

#include "base/span.h"
#include "store/core/clock.h"
#include "store/tiers/pool/index/crash_point.h"
#include "topology/memory.h"

namespace npukit::store {
namespace {

// The index grows by at most this much between two looks at the free memory.
constexpr std::uint64_t kIndexGrowthBytes = 8 * kMiB;
// Bounds the pause of a put that follows a long run of reads.
constexpr std::uint64_t kMaxSecondChances = 65536;

// A waiter that falls silent has died or stopped, and one that waits this long is stuck behind a
// stopped writer. Neither holds the others up any more.
constexpr std::chrono::milliseconds kWaiterSilence{50};
constexpr std::chrono::seconds kMaxPrecedence{1};

// When memory is short the index stops growing, and each new key takes an old key's entry.
std::uint64_t object_limit(Index& index) {
  Gauge& allowance = index.header.counters.index_allowance;
  const std::uint64_t bytes = index.table_bytes();
  // The margin that was left when the pool was committed covers the first growth.
  if (bytes > std::max(allowance.get(), kIndexGrowthBytes)) {
    if (!topology::require_memory(kIndexGrowthBytes)) {
      return std::max<std::uint64_t>(index.entries.in_use(), 1);
    }
    allowance.set(bytes + kIndexGrowthBytes);
  }
  return std::max(index.key_limit(), index.entries.in_use());
}

}  // namespace

Evictor::Evictor(IndexWriter& writer, const NamespaceRecord* owner)
    : writer_(writer),
      index_(writer.index()),
      limited_(owner != nullptr && owner->quota_bytes.get() != 0 ? owner : nullptr),
      object_limit_(object_limit(index_)) {
  writer.end_retentions();
}

Space Evictor::free_in_pool() const {
  return {index_.extents.free_bytes(),
          std::min(object_limit_ - index_.entries.in_use(), index_.extents.spare_records())};
}

std::uint64_t Evictor::free_in_quota() const {
  if (limited_ == nullptr) return UINT64_MAX;
  const std::uint64_t quota = limited_->quota_bytes.get();
  return quota - std::min(quota, limited_->live_space.get() + limited_->writing_space.get());
}

Space Evictor::free() const {
  const Space in_pool = free_in_pool();
  return {std::min(in_pool.bytes, free_in_quota()), in_pool.objects};
}

Space Evictor::evictable() const {
  // Evicting what lies in memory that a resize is taking away makes no space.
  return Space{writer_.counters().live_space.get(), writer_.counters().objects.get()} -
         Space{index_.namespaces.retained_space.get(), index_.namespaces.retained_objects.get()} -
         Space{index_.extents.bytes_owned_past_fences(), 0};
}

bool Evictor::has_space_for(Space need) {
  const Space with_slack = need + Space{writer_.counters().slack.get(), 0};
  const Space lacking = with_slack - free_in_pool();
  // Puts reclaim faster than they add, so dead values do not fill the index of an empty pool.
  const std::uint64_t over_quota = need.bytes - std::min(need.bytes, free_in_quota());
  if (writer_.reclaim(std::max(lacking.bytes, over_quota), 2 * need.objects) != 0) {
    writer_.free_retired();
  }
  if (!free_in_pool().holds(with_slack)) writer_.sweep_if_due();
  return free_in_pool().holds(with_slack) && free().holds(need);
}

Space Evictor::pinned_space(std::span<const EntryId> ids, EntryState state,
                            const NamespaceRecord* only) const {
  Space space;
  for (const EntryId id : ids) {
    if (index_.entries.state(id) != state) continue;
    if (state == EntryState::Live && index_.meta(id).retained_until_ms != 0) continue;
    if (only != nullptr && &index_.namespace_of(id) != only) continue;
    const std::uint64_t bytes =
        only != nullptr ? writer_.use_of(id).bytes
                        : index_.extents.bytes_before_fences(index_.entries[id].first_extent);
    space = space + Space{bytes, 1};
  }
  return space;
}

std::optional<SpaceForecast> Evictor::shortage(Space need) {
  // This is a bound that usually settles it, without a visit to every pinned entry.
  writer_.count_pins();
  const Space max_pinned{writer_.counters().pinned_space.get(),
                         writer_.counters().pinned_objects.get()};
  const bool fits_quota = limited_ == nullptr || need.bytes + limited_->pinned_space.get() +
                                                         limited_->writing_space.get() +
                                                         limited_->retained_space.get() <=
                                                     limited_->quota_bytes.get();
  if (fits_quota && (free_in_pool() + (evictable() - max_pinned)).holds(need)) return std::nullopt;

  writer_.sweep();
  const PinnedSet pinned = index_.pins.scan();
  // A draft pins its own entry, to say that it is no put that will end by itself.
  const Space whole =
      Space{index_.capacity(), object_limit_} - pinned_space(pinned.held, EntryState::Writing) -
      Space{index_.namespaces.retained_space.get(), index_.namespaces.retained_objects.get()};
  SpaceForecast forecast{
      .by_evicting = free_in_pool() + (evictable() - pinned_space(pinned.all, EntryState::Live)),
      .after_writers = whole - pinned_space(pinned.of_users, EntryState::Live) -
                       pinned_space(pinned.of_users, EntryState::Retired),
      .after_readers = whole - pinned_space(pinned.held, EntryState::Live) -
                       pinned_space(pinned.held, EntryState::Retired)};
  if (limited_ != nullptr) limit_to_quota(forecast, pinned);
  return forecast;
}

void Evictor::limit_to_quota(SpaceForecast& forecast, const PinnedSet& pinned) const {
  const Space usable =
      Space{limited_->quota_bytes.get(), 0} - Space{limited_->retained_space.get(), 0};
  const Space being_read = pinned_space(pinned.all, EntryState::Live, limited_);
  const Space whole = usable - pinned_space(pinned.held, EntryState::Writing, limited_);
  const auto limit = [](Space& space, Space most) {
    space.bytes = std::min(space.bytes, most.bytes);
  };
  limit(forecast.by_evicting, usable - Space{limited_->writing_space.get(), 0} - being_read);
  limit(forecast.after_writers, whole - pinned_space(pinned.of_users, EntryState::Live, limited_));
  limit(forecast.after_readers, whole - pinned_space(pinned.held, EntryState::Live, limited_));
}

void Evictor::evict_for(Space need) {
  if (need.objects != 0) evict(need.bytes, need + Space{writer_.counters().slack.get(), 0});
}

void Evictor::evict(std::uint64_t in_quota, Space in_pool) {
  const Span span("npukit.evict");
  const auto exceeds_quota = [&] {
    return limited_ != nullptr &&
           limited_->live_space.get() + limited_->writing_space.get() + in_quota >
               limited_->quota_bytes.get();
  };
  for (bool progress = true; progress && (exceeds_quota() || !free_in_pool().holds(in_pool));) {
    writer_.count_pins();
    progress = false;
    for (Space expected = free_in_pool(); exceeds_quota() || !expected.holds(in_pool);) {
      const EntryId victim = next_victim(exceeds_quota());
      if (victim == 0) break;
      crash_point("evict: victim chosen");
      prefetch_after(victim);
      expected = expected + Space{writer_.use_of(victim).bytes, 1};
      if (!writer_.retire_if_dead(victim)) writer_.retire(victim, IndexWriter::Reason::Evicted);
      progress = true;
    }
    writer_.free_retired();
  }
}

// An eviction touches a dozen cold lines, and the first of them say where the others are. So each
// of the next three likely victims is one step further on.
void Evictor::prefetch_after(EntryId victim) const {
  const Policy& policy = writer_.policy_of(victim);
  const EntryId first = policy.likely_after(victim);
  if (first == 0) return;
  // It leaves its namespace's list and its arena's, which writes to its neighbours in both.
  const Extent& extent = index_.extents[index_.entries[first].first_extent];
  prefetch_line(&index_.extents[extent.before]);
  prefetch_line(&index_.extents[extent.after]);
  prefetch_line(&index_.meta(index_.meta(first).older));
  prefetch_line(&index_.meta(index_.meta(first).newer));

  const EntryId second = policy.likely_after(first);
  if (second == 0) return;
  const Entry& entry = index_.entries[second];
  policy.prefetch_ghost(entry.hash);
  index_.keys.prefetch(entry.hash);
  prefetch_line(&index_.extents[entry.first_extent]);

  const EntryId third = policy.likely_after(second);
  index_.entries.prefetch(third, 1);
  prefetch_line(&index_.meta(third));
}

bool Evictor::must_yield(std::uint64_t since_ns) const {
  const Counters& counters = writer_.counters();
  const std::uint64_t waiter = counters.waiter_since_ns.get();
  return waiter != 0 && (since_ns == 0 || waiter < since_ns) &&
         !has_passed(kWaiterSilence, counters.waiter_seen_ns.get()) &&
         !has_passed(kMaxPrecedence, waiter);
}

void Evictor::set_waiting(std::uint64_t since_ns) {
  if (since_ns != 0 && has_passed(kMaxPrecedence, since_ns)) return;
  writer_.counters().waiter_since_ns.set(since_ns);
  if (since_ns != 0) writer_.counters().waiter_seen_ns.set(now_ns());
}

std::uint32_t Evictor::least_recent_policy() const {
  std::uint32_t chosen = 0;
  if (index_.namespaces.quota_policies == 0) return chosen;
  // An empty policy's 0 wraps round to be the latest.
  const auto last_use = [this](std::uint32_t n) { return index_.policy_at(n).earliest_use() - 1; };
  for (std::uint32_t number = 1; number <= index_.namespaces.quota_policies; ++number) {
    if (last_use(number) < last_use(chosen)) chosen = number;
  }
  return chosen;
}

// Returns 0 if only pinned entries are left.
EntryId Evictor::next_victim(bool is_own) {
  for (std::uint64_t postponed = 0; postponed <= writer_.counters().pinned_objects.get();) {
    Policy& policy = writer_.policy_at(is_own ? limited_->policy : least_recent_policy());
    const EntryId id = policy.victim();
    if (id == 0) break;
    std::atomic<bool>& unseen_read = index_.entries[id].unseen_read;
    if (writer_.is_pinned(id)) {
      policy.postpone(id);
      ++postponed;
    } else if (unseen_read.load(std::memory_order_relaxed) &&
               ++second_chances_ <= kMaxSecondChances) {
      unseen_read.store(false, std::memory_order_relaxed);
      policy.read(writer_.use_of(id));
      postponed = 0;
    } else {
      return id;
    }
  }
  return 0;
}

}  // namespace npukit::store
