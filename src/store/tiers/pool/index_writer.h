// Every change to the index, made under the writer lock.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// How long the extents that a lost device may be writing to are kept out of use.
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
  [[nodiscard]] Use use_of(EntryId id) const;

  // Free to Writing. There must be room: bytes, an entry and an extent record.
  EntryId reserve(const Key& key, std::uint64_t size, int numa_node);
  // Writing to Live. The caller then tells the policy.
  void publish(EntryId id);
  // Writing or Abandoned to Free, or to Quarantined if its device may still be writing.
  void discard(EntryId id);

  enum class Reason { Evicted, Removed };
  // Live to Retired. Follow with free_retired.
  void retire(EntryId id, Reason reason);
  // Retired to Free, for all that no reader has pinned.
  void free_retired();

  // Frees what dead clients pinned or half wrote, and what has served its quarantine.
  void sweep();
  // The same, unless it was done a moment ago: it costs a system call for each busy client.
  void sweep_if_due();
  void report_reads_to_policy();

  [[nodiscard]] std::vector<std::string> check() const;

 private:
  struct Unlock {
    int exceptions;
    void operator()(Attachment* attachment) const;
  };

  explicit IndexWriter(Attachment& attachment);
  void recover();
  void accept_offered_arenas();
  void link(EntryId& head, EntryId id);
  void unlink(EntryId& head, EntryId id);
  void free(EntryId id);
  void free_unpublished(EntryId id);
  void adjust_slack(std::uint64_t space, std::uint64_t extents);

  std::unique_ptr<Attachment, Unlock> attachment_;
};

}  // namespace npukit::store
