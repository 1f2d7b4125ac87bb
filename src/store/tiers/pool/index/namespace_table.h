// The namespace table has each namespace's name, settings and counts, and says which values it has.
#pragma once

#include <span>
#include <string_view>

#include "npukit/namespace.h"
#include "store/core/key.h"
#include "store/tiers/pool/index/layout.h"
#include "store/tiers/pool/index/pool_clock.h"

namespace npukit::store {

// Each entry has one of these beside it.
struct EntryMeta {
  std::atomic<WallTime> put_at;
  // These link a namespace's live entries in the order in which they were published.
  EntryId older;
  EntryId newer;
  std::uint64_t retained_until_ms : 48;  // Unless it is 0, the entry is in no eviction order.
  std::uint64_t slot : 16;               // It is the namespace's index in the table.
  std::uint32_t pins;                    // It is as of the last count, whatever the entry's state.
};
static_assert(sizeof(EntryMeta) == 32);

// A value is dead once it has been cleared or has expired. Look-ups skip it, and its entry stays
// live until a writer reclaims it.
struct alignas(kFalseSharingBytes) NamespaceRecord {
  using Count = std::atomic<std::uint64_t>;
  struct alignas(64) LookUps {
    Count hits;
    Count misses;
  };
  // Counts the misses of one period of five minutes, by KeyState.
  struct Misses {
    std::atomic<std::int64_t> period;
    std::array<Count, kKeyStates> counts;
  };

  // Returns the time of the latest put that is dead by now.
  [[nodiscard]] WallTime dead_until(const PoolClock& clock) const {
    const auto ttl = static_cast<WallTime>(ttl_ns.get());
    const WallTime cleared = cleared_at.load(std::memory_order_relaxed);
    return ttl == 0 ? cleared : std::max(cleared, clock.now() - ttl);
  }
  [[nodiscard]] std::string_view name() const { return {name_bytes.data(), name_length}; }

  std::atomic<NamespaceId> id;
  // No entry with this serial or a higher one is dead, so a look-up need not read its time.
  Count check_below;
  std::atomic<WallTime> cleared_at;
  Gauge ttl_ns;
  // This is the last clear of the cluster, on the directory's clock. Older records there are stale.
  std::atomic<WallTime> cluster_cleared_at;

  // The writer lock guards these. The counts leave out the values that were put by `emptied_at`.
  alignas(kFalseSharingBytes) Gauge quota_bytes;
  Gauge quota_version;
  Gauge ttl_version;
  Gauge objects;
  Gauge value_bytes;
  Gauge live_space;
  Gauge writing_space;
  Gauge retained_space;
  Gauge retained_objects;
  Gauge pinned_space;  // It counts dead values too.
  Gauge entries;       // It counts those in every state but Free.
  Gauge evictions;
  WallTime emptied_at;
  WallTime latest_put;
  EntryId oldest;
  EntryId newest;
  // It is 0 for the order that the namespaces with no quota share. A put reads it before it takes
  // the lock too, through an atomic_ref.
  std::uint32_t policy;

  // The name is written once, with the pool file locked.
  alignas(kFalseSharingBytes) std::array<char, kMaxNamespaceNameBytes> name_bytes;
  std::uint32_t name_length;
  std::atomic<bool> is_named;
  std::array<Count, kMaxClients / 64> holders;  // It has a bit for each client that has it open.
  Count disk_objects;
  Count disk_bytes;
  Count asked_tokens;
  Count served_tokens;
  std::array<Misses, 2> recent_misses;
  std::array<LookUps, 16> look_ups;  // Clients are spread over these.
};

// All zeros is a table that has only the default namespace, in slot 0.
struct NamespaceTable {
  // A slot has this id while it is being given to another namespace.
  static constexpr NamespaceId kNoId = UINT64_MAX;

  [[nodiscard]] std::span<NamespaceRecord> in_use() {
    return std::span(records).first(1 + added.load(std::memory_order_acquire));
  }
  // Returns null if there is none. It needs no lock.
  [[nodiscard]] NamespaceRecord* find(NamespaceId id) {
    for (NamespaceRecord& record : in_use()) {
      if (record.id.load() == id) return &record;
    }
    return nullptr;
  }
  [[nodiscard]] std::uint64_t sum(Gauge NamespaceRecord::* gauge) {
    std::uint64_t total = 0;
    for (const NamespaceRecord& record : in_use()) total += (record.*gauge).get();
    return total;
  }

  std::atomic<std::uint32_t> added;
  // It rises with each change of a name, a setting or an identity.
  std::atomic<std::uint64_t> version;
  NamespaceRecord::LookUps past_look_ups;  // They were in namespaces that have gone.
  alignas(kFalseSharingBytes) PoolClock clock;
  WallTime created_at;

  // The writer lock guards these. A time of 0 means never.
  alignas(kFalseSharingBytes) std::atomic<WallTime> reclaim_at;  // No value dies before then.
  WallTime retention_ends_at;                                    // Nor does any retention end.
  EntryId retained_head;
  Gauge retained_space;  // These two count dead values too.
  Gauge retained_objects;
  std::uint32_t quota_policies;  // No namespace has a higher policy.
  std::uint32_t last_policy;     // Its clock is the furthest on.
  // Unless it is 0, this entry is joining or leaving its namespace's list.
  EntryId changing;

  std::array<NamespaceRecord, kMaxNamespaces> records;
};

// This is a namespace as a client uses it.
struct Namespace {
  NamespaceId id = 0;
  NamespaceRecord* record = nullptr;

  [[nodiscard]] Key key(std::string_view text) const { return Key::of(text, id); }
};

}  // namespace npukit::store
