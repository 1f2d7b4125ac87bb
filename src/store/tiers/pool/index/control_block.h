// A pool's clients and its agent talk through the control block, which is part of the index. All
// zeros means that the pool never had an agent.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "npukit/cluster.h"
#include "store/core/removal.h"
#include "store/tiers/pool/index/futex.h"
#include "store/tiers/pool/index/layout.h"
#include "store/tiers/pool/index/placement_state.h"

namespace npukit::store {

using Counter = std::atomic<std::uint64_t>;

// Keeps the last kRecords of an endless sequence. Only the holder of the writer lock appends, and
// it never waits for the reader, which learns when it has been overrun.
template <typename Word, std::size_t kWords, std::size_t kRecords>
class Ring {
 public:
  using Words = std::array<Word, kWords>;

  [[nodiscard]] std::uint64_t end() const { return end_.load(std::memory_order_acquire); }

  void append(const Words& record) {
    const std::uint64_t at = end_.load(std::memory_order_relaxed);
    for (std::size_t i = 0; i < kWords; ++i) {
      records_[at % kRecords][i].store(record[i], std::memory_order_release);
    }
    end_.store(at + 1, std::memory_order_release);
  }

  // Visits the records from `begin` to `stop`. Returns false if some were overwritten first.
  template <typename Visit>
  [[nodiscard]] bool read(std::uint64_t begin, std::uint64_t stop, Visit visit) const {
    for (std::uint64_t at = begin; at < stop; ++at) {
      Words record;
      for (std::size_t i = 0; i < kWords; ++i) {
        record[i] = records_[at % kRecords][i].load(std::memory_order_acquire);
      }
      if (end() - at >= kRecords) return false;
      visit(record);
    }
    return true;
  }

 private:
  alignas(kFalseSharingBytes) Counter end_;
  alignas(kFalseSharingBytes) std::array<std::array<std::atomic<Word>, kWords>, kRecords> records_;
};

// This is one group of clients' share of Traffic and of the counts that interfaces keep of their
// calls.
struct alignas(kFalseSharingBytes) MetricsShard {
  struct Flow {
    Counter values;
    Counter bytes;
  };
  struct Latency {
    std::array<Counter, 25> buckets;
    Counter total_ns;
  };

  std::array<Flow, 4> flows;
  Counter misses;
  Counter directory_timeouts;
  std::array<Latency, 3> latencies;
  std::array<std::array<Counter, 3>, 24> calls;
};

struct ControlBlock {
  // It lies in what the header leaves of the index's first 2 MiB.
  static constexpr std::uint64_t kOffset = 512 * kKiB;

  enum Flag : std::uint32_t {
    kMetricsOn = 1 << 0,
    kWatched = 1 << 1,  // The agent wants to hear of changes.
    kDisk = 1 << 2,
    kHadDisk = 1 << 3,  // It stays when the agent goes, since the disk's files do.
    kJoined = 1 << 4,   // A directory has answered.
    kPeers = 1 << 5,    // The directory has other hosts.
    // These also stay when the agent goes.
    kInCluster = 1 << 6,     // It has joined a cluster, so a removal must reach that.
    kTlsOnly = 1 << 7,       // A standby uses TLS, so no agent may join a cluster without.
    kEverHadPeers = 1 << 8,  // It has had other hosts, which may come back with their values.
    // The agent may be restoring values from a disk. It outlasts kDisk while the agent stops.
    kRestores = 1 << 9,
  };

  [[nodiscard]] bool has(std::uint32_t any) const {
    return (flags.load(std::memory_order_relaxed) & any) != 0;
  }

  void wake_agent() {
    wakeups.fetch_add(1);
    futex_wake(wakeups);
  }
  // It needs the writer lock. Call it after the entry's state has changed.
  void note_change(EntryId id) {
    if (!has(kWatched)) return;
    changes.append({id});
    if (agent_sleeps.load(std::memory_order_relaxed) != 0 && agent_sleeps.exchange(0) != 0)
      wake_agent();
  }

  std::atomic<std::uint32_t> flags;
  std::atomic<ClientId> agent;
  std::atomic<ClientId> standby_agent;  // It is the agent, if that gives way to a candidate.
  std::atomic<ClientId> candidate;
  Counter config_version;  // It is odd while the config is being written.
  // The pool's clock is this far ahead of the directory's.
  std::atomic<WallTime> clock_offset;
  std::atomic<std::uint32_t> rank;     // It is the rank plus one, or 0 for none.
  std::atomic<std::uint32_t> settled;  // The agent has had its first try at the directory.

  // Only the agent writes these, so that one client's trouble stays its own. A client uses a
  // service while it was seen lately, and after both the agent's last failure with it and its own.
  alignas(kFalseSharingBytes) Counter agent_seen_ns;
  Counter directory_seen_ns;
  Counter directory_failed_ns;
  std::atomic<std::uint32_t> standing;  // It is the host's Standing with its peers.

  alignas(kFalseSharingBytes) Counter foreign_serials;  // They number the values in no arena.
  std::atomic<std::uint32_t> wakeups;                   // This futex wakes the agent.
  // This futex has the low half of the published changes' count.
  std::atomic<std::uint32_t> published;
  std::atomic<std::uint32_t> agent_sleeps;  // The agent has stopped polling, until the next change.
  // The agent has heard of every value that was put by then.
  std::atomic<WallTime> watched_until;

  std::array<Counter, 32> agent_stats;
  std::array<Counter, 1024> unreachable_hosts;  // Each rank has its HostHealth::down.
  std::array<MetricsShard, 32> metrics;

  // It holds the ids of entries that became live or ceased to be.
  Ring<EntryId, 1, 65536> changes;

  Counter config_bytes;
  std::array<Counter, 48 * kKiB> config;

  std::array<Counter, 1024> host_checks;  // Each rank has its HostHealth::checks.
  PlacementState placement;
};

// Holds the removals that a disk has yet to hear of, and what an agent leaves for the next.
struct AgentRecords {
  using Tombstones = Ring<std::uint64_t, 4, 1 << 19>;
  static constexpr std::size_t kStateBytes = 16 * kKiB;

  // It needs the writer lock.
  void add_tombstone(const Removal& removal) {
    tombstones.append(std::bit_cast<Tombstones::Words>(removal));
    note_removal(removal.time);
  }
  void note_removal(WallTime time) {
    for (WallTime last = last_removal_at; last < time;) {
      last_removal_at.compare_exchange_weak(last, time);
    }
  }
  // The agent must neither serve nor restore a value from its disk while this holds.
  [[nodiscard]] bool has_due_removals() const { return removals_noted != removals_applied; }

  Counter removals_noted;  // It counts the calls that left tombstones, here or in the folder.
  Counter removals_applied;
  Counter tombstones_applied;
  std::atomic<WallTime> last_removal_at;
  Counter disk_id;          // That disk has had all removals that no tombstone stands for.
  Counter mount_namespace;  // The agent saw the disk's folder in it.

  // The ClusterState is in one of two copies, so that an agent can die while it writes the other.
  std::atomic<std::uint32_t> current_state;
  std::array<std::array<char, kStateBytes>, 2> states;
  std::atomic<WallTime> synced_at;

  Tombstones tombstones;

  // These are the latest misses that only another host could explain. Each has its time, its size
  // and its full key. A few namespaces share each group.
  using Miss = std::array<Counter, 2 + (kMaxFullKeyBytes + 7) / 8>;
  struct Misses {
    Counter count;
    std::array<Miss, 256> latest;
  };
  std::array<Misses, 16> unexplained;
};

// The pool file's lock guards these.
struct IdentityTable {
  struct Slot {
    std::atomic<std::uint64_t> size;  // It is 0 while the bytes are not a whole IdentityRecord.
    std::array<char, 32 * kKiB - sizeof size> bytes;
  };
  std::array<Slot, 64> slots;
};

static_assert(sizeof(IndexHeader) <= ControlBlock::kOffset &&
              ControlBlock::kOffset + sizeof(ControlBlock) <= 2 * kMiB);
static_assert(sizeof(MetricsShard) == 1280 &&
              sizeof(AgentStats) <= sizeof(ControlBlock::agent_stats));

}  // namespace npukit::store
