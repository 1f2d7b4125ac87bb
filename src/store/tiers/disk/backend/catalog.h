#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "store/tiers/disk/backend/backlog.h"
#include "store/tiers/disk/backend/disk_backend.h"
#include "store/tiers/disk/backend/format.h"
#include "store/tiers/disk/backend/staged.h"

namespace npukit::store::disk {

struct CatalogEntry {
  NamespaceId space = 0;
  WallTime put_at = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
  std::uint64_t serial = 0;  // The last value in memory with these bytes had it.
  StagedPtr staged;          // It is set until the value is written.
  RecordId place;
  std::uint64_t offset = 0;
  bool read = false;        // It was read since it was written.
  bool unverified = false;  // The key was put again, and the bytes are still to be compared.
  bool restored = false;    // It went back into memory under a serial that is not known yet.

  [[nodiscard]] CopyInfo info() const { return {size, 0, TierKind::Disk, put_at}; }
  [[nodiscard]] bool has_bytes(std::uint64_t other_size, std::uint64_t other_checksum) const {
    return size == other_size && checksum == other_checksum;
  }
};

// The writer does one round's work in this order.
struct WriterRound {
  std::vector<RecordId> dead;
  std::uint64_t removals = 0;  // These are durable once the dead records are erased.
  std::vector<StagedPtr> values;
  bool last = false;
  // These segments are inspected first. `inspections` numbers the last request for that, or is 0.
  std::vector<std::uint64_t> to_inspect;
  std::uint64_t inspections = 0;
};

// All of the disk's threads share this index of stored and pending values. It is thread-safe, and
// its lock is never held across I/O, a copy or a call to the memory backend.
class Catalog {
 public:
  explicit Catalog(DiskOptions options);

  [[nodiscard]] std::uint64_t capacity() const { return options_.bytes; }
  [[nodiscard]] std::uint64_t staging_bytes() const { return options_.staging_bytes; }
  [[nodiscard]] std::uint64_t overflow_bytes() const { return options_.overflow_bytes; }
  [[nodiscard]] DiskStats stats() const;
  [[nodiscard]] std::map<NamespaceId, DiskUsage> usage() const;
  // Returns the namespace's share, which is all of the disk unless it has a limit.
  [[nodiscard]] std::uint64_t capacity_for(NamespaceId space) const;

  // An unverified entry is not found, nor is a dead one, which was cleared or has expired.
  [[nodiscard]] std::optional<CatalogEntry> find(const Digest& key) const;
  [[nodiscard]] bool knows(const Digest& key) const;  // It finds unverified entries too.
  // Returns false if the key has lost these bytes meanwhile.
  bool confirm_read(const Digest& key, const CatalogEntry& entry, bool is_use);
  void note_restored(const Digest& key, const CatalogEntry& entry,
                     std::optional<std::uint64_t> serial);
  void note_damaged(const Digest& key, const CatalogEntry& entry);

  // A removal is durable after wait_for_removals().
  bool remove(const Removal& removal);
  Status wait_for_removals();
  // The removal of a namespace or of everything takes constant time, and a sweep then drops its
  // values. Until that is durable, the clear must be kept with the files.
  void clear(const Removal& removal);
  [[nodiscard]] std::vector<Removal> clears() const;
  void forget_clears();
  void set_limits(std::map<NamespaceId, DiskLimits> limits);
  [[nodiscard]] bool sweep_is_due() const;
  // It is for one thread at a time. It lets go of the lock between steps.
  Status sweep();

  // Each key from next() or claim() holds staging space until unchanged(), stage() or missed().
  void add_write(PendingWrite pending);
  // Queues a value that has been in memory for a while, unless it is stored or queued already.
  void add_rewrite(PendingWrite pending);
  // Waits for keys that are due. An empty list means stop.
  std::vector<PendingWrite> next(std::uint64_t memory_bytes);
  // Bypasses the queue. Returns false if the disk has the value already.
  bool claim(PendingWrite& pending);
  // Returns false, and keeps the space, unless the disk has these bytes under the key.
  bool unchanged(const PendingWrite& pending, const Held& value, std::uint64_t checksum);
  void stage(const PendingWrite& pending, StagedPtr value, std::uint64_t serial);
  void missed(const PendingWrite& pending);
  // Waits until the key is not staged, and gives its entry or the reason why it has none.
  Result<CatalogEntry> wait_until_written(const Digest& key);

  // Returns when the entries of the files that are gone have been dropped.
  Status inspect(std::span<const std::uint64_t> segments);
  void inspections_done(std::uint64_t inspections, Status status);
  // Drops the written values that pass the test, and counts them.
  std::uint64_t lose(const std::function<bool(const CatalogEntry&)>& is_lost);
  void set_folder_missing(bool is_missing);
  [[nodiscard]] std::vector<std::string> keys_in_memory() const;

  void loaded(const Digest& key, const Record& record, RecordId place);
  // Waits a second at most.
  WriterRound round();
  void removals_done(std::uint64_t removals, Status status);
  void written(const StagedPtr& value, RecordId place, std::uint64_t offset);
  void failed(std::span<const StagedPtr> values, const Error& error);
  // The record at `place` is about to go. `copy` takes over, or `rewrite` is queued, or neither.
  void retire(const Digest& key, RecordId place, StagedPtr copy,
              std::optional<PendingWrite> rewrite);
  void set_used_bytes(std::uint64_t bytes);

  // Waits for what is queued, and then tells the stagers and the writer to stop.
  void close(std::chrono::milliseconds timeout);

 private:
  using Entries = std::unordered_map<Digest, CatalogEntry, Digest::Hash>;

  static std::uint64_t space_for_staging(std::uint64_t size);
  [[nodiscard]] bool has_space(std::uint64_t size) const;
  void release(std::uint64_t size);
  CatalogEntry* with_bytes(const Digest& key, std::uint64_t size, std::uint64_t checksum);
  void queue_erasure(const CatalogEntry& entry);
  Entries::iterator drop(Entries::iterator entry);
  void enqueue(PendingWrite pending, Backlog::Queue queue);
  void give_up(const PendingWrite& pending);
  // Adds the entry, in place of any that the key has.
  void set(const Digest& key, CatalogEntry entry);
  Entries::iterator forget(Entries::iterator entry);
  void count(const CatalogEntry& entry, bool is_added);
  // It lets go of the lock between steps, so it may visit an entry twice. `visit` may drop its own.
  template <typename Visit>
  void visit_in_steps(std::unique_lock<std::mutex>& lock, Visit visit);
  [[nodiscard]] bool is_over_late_share(NamespaceId space) const;
  void trim_to_late_share(std::unique_lock<std::mutex>& lock, NamespaceId space);
  void announce(const Digest& key, const CatalogEntry* entry) const;
  [[nodiscard]] WallTime expiry_of(NamespaceId space, WallTime put_at) const;
  [[nodiscard]] bool is_dead(NamespaceId space, WallTime put_at) const;
  [[nodiscard]] bool is_dead(const CatalogEntry& entry) const {
    return is_dead(entry.space, entry.put_at);
  }

  DiskOptions options_;
  mutable std::mutex mutex_;
  std::condition_variable stagers_;
  std::condition_variable writer_;
  std::condition_variable progress_;

  Entries entries_;
  Backlog backlog_;
  std::deque<StagedPtr> staged_;
  std::uint64_t staged_count_ = 0;  // It includes those that the writer has taken.
  std::uint64_t staging_used_ = 0;

  std::vector<RecordId> dead_;
  std::uint64_t removals_ = 0;
  std::uint64_t removals_done_ = 0;
  Status removal_status_;

  std::map<NamespaceId, DiskLimits> limits_;
  std::map<NamespaceId, DiskUsage> usage_;
  // Values from before these times may lie in segments that others use too, which a share cannot
  // cut.
  std::map<NamespaceId, WallTime> share_set_at_;
  std::map<NamespaceId, WallTime> cleared_at_;
  WallTime all_cleared_at_ = -1;
  WallTime sweep_at_ = kEndOfTime;  // No entry dies before then.

  std::vector<std::uint64_t> to_inspect_;
  std::uint64_t inspections_ = 0;
  std::uint64_t inspections_done_ = 0;
  Status inspection_status_;

  std::optional<Error> write_error_;  // It stays until a write succeeds.
  Deadline retry_at_;
  std::optional<Deadline> last_loss_;
  bool folder_is_missing_ = false;
  bool closing_ = false;
  bool stopped_ = false;
  DiskStats stats_;
};

}  // namespace npukit::store::disk
