#pragma once

#include <array>
#include <span>

#include "store/tiers/pool/eviction/policy.h"
#include "store/tiers/pool/index/control_block.h"
#include "store/tiers/pool/index/entry_table.h"
#include "store/tiers/pool/index/extent_table.h"
#include "store/tiers/pool/index/history.h"
#include "store/tiers/pool/index/key_table.h"
#include "store/tiers/pool/index/namespace_table.h"
#include "store/tiers/pool/index/pins.h"
#include "store/tiers/pool/index/read_log.h"

namespace npukit::store {

// Holds the offset of each table in the segment. Only the pages in use take memory.
struct IndexLayout {
  explicit IndexLayout(std::uint64_t max_objects);

  std::uint64_t read_log, slab_table, pins, policy, overflow, buckets, extents, entries;
  std::uint64_t namespaces, meta, history, agent_records, identities, quota_policies, pin_changes;
  std::uint64_t total_bytes;
};

class Index {
 public:
  // The header's max_objects must be set.
  explicit Index(std::byte* segment);

  IndexHeader& header;
  ControlBlock& control;
  EntryTable entries;
  KeyTable keys;
  ExtentTable extents;
  PinTable pins;
  ReadLog reads;
  Policy policy;
  NamespaceTable& namespaces;
  History history;
  AgentRecords& agent_records;
  IdentityTable& identities;

  // An entry takes two lines or more.
  [[nodiscard]] EntryMeta& meta(EntryId id) const { return meta_[id / 2]; }
  [[nodiscard]] NamespaceRecord& namespace_of(EntryId id) const {
    return namespaces.records[meta(id).slot];
  }
  [[nodiscard]] Use use_of(EntryId id) const {
    return {id, entries[id].hash, space_for(entries[id].size.load(std::memory_order_relaxed))};
  }
  // The numbers from 1 belong to namespaces with quotas.
  [[nodiscard]] Policy& policy_at(std::uint32_t number) {
    return number == 0 ? policy : quota_policies_[number - 1];
  }

  // A namespace's list is never rebuilt, so it must outlast a writer's death. An entry is declared
  // as `changing` from before it joins until it is live, and from before it is retired until it has
  // left. If that entry is not live, leave_list() therefore mends the list, however often it is
  // run.
  void join_list(EntryId id) const;
  void leave_list(EntryId id) const;
  void declare_change(EntryId id) const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    namespaces.changing = id;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  // These need no lock, and find no value that has been cleared or has expired.
  [[nodiscard]] Found find(const Namespace& space, const Key& key) const {
    return unless_dead(space, keys.find(key));
  }
  void find(const Namespace& space, Keys wanted, std::span<Found> found) const {
    keys.find(wanted, found, space.id);
    if (space.record->check_below.load(std::memory_order_acquire) != 0) [[unlikely]] {
      drop_dead(space, found.first(wanted.size()));
    }
  }
  [[nodiscard]] Found unless_dead(const Namespace& space, Found found) const {
    if (found.stamp.serial() < space.record->check_below.load(std::memory_order_acquire))
        [[unlikely]] {
      drop_dead(space, {&found, 1});
    }
    return found;
  }

  struct LiveValue {
    NamespaceId space;
    std::string key;
    EntryStamp stamp;
    std::uint64_t size;
    WallTime put_at;
  };
  // Returns nothing unless the entry is live. It needs no lock.
  [[nodiscard]] std::optional<LiveValue> live_value(EntryId id) const;

  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] std::uint64_t key_limit() const;
  // Returns the memory that the tables take.
  [[nodiscard]] std::uint64_t table_bytes() const;
  // Returns the parts in use of the three tables that grow with the number of keys.
  [[nodiscard]] std::array<std::span<std::byte>, 3> large_tables() const;
  // Returns every part of the segment that check_index() reads.
  [[nodiscard]] std::vector<std::span<std::byte>> checked_parts();
  // Moves what the tables have grown into onto huge pages. It can be slow: call it unlocked.
  void promote_growth() const;

 private:
  Index(std::byte* segment, const IndexLayout& layout);
  [[nodiscard]] std::array<std::span<std::byte>, 5> promoted_tables() const;
  void drop_dead(const Namespace& space, std::span<Found> found) const;

  EntryMeta* meta_;
  std::vector<Policy> quota_policies_;
  std::byte* segment_;
  IndexLayout layout_;
};

}  // namespace npukit::store
