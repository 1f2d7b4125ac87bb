#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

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
  [[nodiscard]] Use use_of(EntryId id) const;

  // Makes a Free entry Writing. The bytes, an entry and an extent record must be available.
  EntryId reserve(const Key& key, std::uint64_t size, int numa_node);
  // Makes a Writing entry Live. The caller then tells the policy.
  void publish(EntryId id);
  // Frees a Writing or Abandoned entry, or quarantines it if its device may still be writing.
  void discard(EntryId id);

  enum class Reason { Evicted, Removed };
  // Makes a Live entry Retired. Follow it with free_retired.
  void retire(EntryId id, Reason reason);
  // Frees every Retired entry that no reader has pinned.
  void free_retired();

  // Frees what dead clients pinned or half wrote, and what has served its quarantine.
  void sweep();
  // Does the same, unless it was done a moment ago. It costs a system call for each busy client.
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
