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

Evictor::Evictor(IndexWriter& writer)
    : writer_(writer), index_(writer.index()), object_limit_(object_limit(index_)) {}

Space Evictor::free() const {
  return {index_.extents.free_bytes(),
          std::min(object_limit_ - index_.entries.in_use(), index_.extents.spare_records())};
}

Space Evictor::live() const {
  // Evicting what lies in memory that a resize is taking away makes no space.
  return Space{writer_.counters().live_space.get(), writer_.counters().objects.get()} -
         Space{index_.extents.bytes_owned_past_fences(), 0};
}

bool Evictor::has_space_for(Space need) {
  need.bytes += writer_.counters().slack.get();
  if (free().holds(need)) return true;
  writer_.sweep_if_due();
  return free().holds(need);
}

Space Evictor::pinned_space(std::span<const EntryId> ids, EntryState state) const {
  Space space;
  for (const EntryId id : ids) {
    if (index_.entries.state(id) != state) continue;
    space = space + Space{index_.extents.bytes_before_fences(index_.entries[id].first_extent), 1};
  }
  return space;
}

std::optional<SpaceForecast> Evictor::shortage(Space need) {
  // This is a bound that usually settles it, without a visit to every pinned entry.
  const std::uint64_t pins = index_.pins.scan().all.size();
  const Space max_pinned{pins * writer_.counters().largest_space.get(), pins};
  if ((free() + (live() - max_pinned)).holds(need)) return std::nullopt;

  writer_.sweep();
  const PinnedSet pinned = index_.pins.scan();
  const Space pinned_live = pinned_space(pinned.all, EntryState::Live);
  // A draft pins its own entry, to say that it is no put that will end by itself.
  const Space whole =
      Space{index_.capacity(), object_limit_} - pinned_space(pinned.held, EntryState::Writing);
  return SpaceForecast{
      .by_evicting = free() + (live() - pinned_live),
      .after_writers = whole - pinned_live - pinned_space(pinned.all, EntryState::Retired),
      .after_readers = whole - pinned_space(pinned.held, EntryState::Live) -
                       pinned_space(pinned.held, EntryState::Retired)};
}

void Evictor::evict_for(Space need) {
  if (need.objects == 0) return;
  const Span span("npukit.evict");
  need.bytes += writer_.counters().slack.get();
  for (bool progress = true; progress && !free().holds(need);) {
    const PinnedSet pinned = index_.pins.scan();
    progress = false;
    for (Space expected = free(); !expected.holds(need);) {
      const EntryId victim = next_victim(pinned);
      if (victim == 0) break;
      crash_point("evict: victim chosen");
      if (const EntryId next = index_.policy.likely_after(victim); next != 0) {
        index_.policy.prefetch_ghost(index_.entries[next].hash);
        index_.keys.prefetch(index_.entries[next].hash);
      }
      expected = expected + Space{writer_.use_of(victim).bytes, 1};
      writer_.retire(victim, IndexWriter::Reason::Evicted);
      progress = true;
    }
    writer_.free_retired();
  }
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

// Returns 0 if only pinned entries are left.
EntryId Evictor::next_victim(const PinnedSet& pinned) {
  for (std::uint64_t postponed = 0; postponed <= pinned.all.size();) {
    const EntryId id = index_.policy.victim();
    if (id == 0) break;
    std::atomic<bool>& unseen_read = index_.entries[id].unseen_read;
    if (pinned.contains(id)) {
      index_.policy.postpone(id);
      ++postponed;
    } else if (unseen_read.load(std::memory_order_relaxed) &&
               ++second_chances_ <= kMaxSecondChances) {
      unseen_read.store(false, std::memory_order_relaxed);
      index_.policy.read(writer_.use_of(id));
      postponed = 0;
    } else {
      return id;
    }
  }
  return 0;
}

}  // namespace npukit::store
