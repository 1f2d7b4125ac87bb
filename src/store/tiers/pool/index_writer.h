#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// The extents that a lost device may be writing to stay out of use for this long.
inline constexpr std::chrono::seconds kQuarantine{2};

// Holds the writer lock. Each change of an entry's state is one store, ordered so that the entry
// table is true after any instruction; everything else can be rebuilt from it.
//
//   Free -> Writing -> Live -> Retired -> Free
//              '-> Abandoned -> Quarantined -> Free
class IndexWriter {
 public:
  // Repairs the index first if the last holder died, or left by an exception, and then takes
  // offered arenas into use.
  static Result<IndexWriter> lock(Attachment& attachment, std::chrono::milliseconds timeout);

  [[nodiscard]] Index& index() const { return attachment_->index(); }
  [[nodiscard]] Counters& counters() const { return index().header.counters; }
  [[nodiscard]] Use use_of(EntryId id) const { return index().use_of(id); }

  // Makes a Free entry Writing. The bytes, an entry and an extent record must be available.
  EntryId reserve(const Namespace& owner, const Key& key, std::uint64_t size, int numa_node);
  // Makes a Writing entry Live. The caller then calls report_stored.
  void publish(EntryId id, WallTime put_at);
  // Tells the policy of a batch of one namespace.
  void report_stored(std::vector<Policy::Put> batch, std::uint32_t position = 0) const;
  // Frees a Writing or Abandoned entry, or quarantines it if its device may still be writing.
  void discard(EntryId id);

  enum class Reason { Evicted, MovedToDisk, Expired, Removed };
  // Makes a Live entry Retired. Follow it with free_retired.
  void retire(EntryId id, Reason reason);
  // Frees every Retired entry that no reader has pinned.
  void free_retired();

  // Brings each entry's count of pins up to date, in a time that follows the changes alone.
  void count_pins();
  // It answers as of the last count.
  [[nodiscard]] bool is_pinned(EntryId id) const { return index().meta(id).pins != 0; }

  // Frees what dead clients pinned or half wrote, and what has served its quarantine.
  void sweep();
  // Does the same, unless it was done a moment ago. It costs a system call for each busy client.
  void sweep_if_due();
  void report_reads_to_policy();
  // Brings the policy's clock up to date, as it must be before any change of its order.
  [[nodiscard]] Policy& policy_at(std::uint32_t number) const;
  [[nodiscard]] Policy& policy_of(EntryId id) const {
    return policy_at(index().namespace_of(id).policy);
  }

  // These are in lifetimes.cpp.

  // Kills the namespace's values that were put by then, in constant time.
  void clear(NamespaceRecord& space, WallTime time);
  void set_ttl(NamespaceRecord& space, std::uint64_t ttl_ns);
  // It is NoSpace if kMaxQuotas other namespaces have one.
  Status set_quota(NamespaceRecord& space, std::uint64_t bytes);
  // Retires a live entry if its value is dead, and tells whether it was.
  bool retire_if_dead(EntryId id, WallTime dead_until);
  bool retire_if_dead(EntryId id) {
    return retire_if_dead(id, index().namespace_of(id).dead_until(index().namespaces.clock));
  }
  // Retires dead values until they add up to that many bytes and objects. Returns their number.
  std::uint64_t reclaim(std::uint64_t bytes, std::uint64_t objects);
  // Keeps a live entry from eviction until then. A time in the past ends that.
  void retain(EntryId id, WallTime until);
  // Ends the retentions whose time is up.
  void end_retentions();

 private:
  struct Unlock {
    int exceptions;
    // These hashes and times of put go into the history afterwards, since that needs no lock.
    std::vector<std::pair<std::uint64_t, WallTime>> evicted;
    void operator()(Attachment* attachment) const;
  };

  explicit IndexWriter(Attachment& attachment);
  void recover();
  struct Survey;
  // Counts every entry again, in one pass.
  Survey survey_entries();
  void reset_counts();
  void count_in_namespace(EntryId id);
  // Takes an entry that was live out of its namespace's list and counts.
  void leave_namespace(EntryId id);
  void count_retained(EntryId id, bool is_retained);
  void count_pinned(EntryId id, bool is_pinned);
  void link_retired(EntryId id);
  void accept_offered_arenas();
  void link(EntryId& head, EntryId id);
  void unlink(EntryId& head, EntryId id);
  void free(EntryId id);
  void free_unpublished(EntryId id);
  void adjust_slack(std::uint64_t space, std::uint64_t extents);

  std::unique_ptr<Attachment, Unlock> attachment_;
};

}  // namespace npukit::store
