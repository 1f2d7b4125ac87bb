// In MemCache's view of the store, values have global virtual addresses (GVAs) and leases expire. A
// GVA names a value, not a location. It comes from a serial that the pool never repeats, so an old
// one can fail but never reaches another value's bytes. Each pool starts at a random GVA, since a
// caller can keep one for longer than its pool lives.
#pragma once

#include <condition_variable>
#include <thread>
#include <unordered_map>

#include "native/gva/known_values.h"
#include "store/cache/drafts.h"
#include "store/cache/looking_up.h"

namespace npukit::memcache {

struct KeyFacts {
  std::uint64_t size = 0;
  Gva gva = 0;                    // It is 0 for a miss, and for a value that is only on disk.
  std::vector<Replica> replicas;  // It is empty for a value in the pool's memory.
};

template <typename AnyPiece>
struct GvaCopy {
  Gva address;
  std::span<const AnyPiece> pieces;  // They lie back to back from the address.
};

// Holds one process's allocations and leases, and is thread-safe. NotFound means that this process
// knows no such value, Busy that it is being written, and Timeout that it has expired.
class GvaSpace {
 public:
  using Time = std::chrono::milliseconds;  // Zero selects the default.

  explicit GvaSpace(Cache& cache)
      : cache_(cache.shared_from_this()), pool_(cache.pool), known_(pool_) {}

  [[nodiscard]] bool inherited() const { return pool_.inherited(); }

  // Says what to do about a value that no host has in memory.
  enum class OnDisk : std::uint8_t {
    Show,
    Restore,  // It is a miss if that fails.
  };
  std::vector<KeyFacts> describe(Keys keys, OnDisk on_disk);

  // An allocation lapses when it has not been written to for `idle`. A key that is stored, or open
  // in this process, gives the address that it has.
  std::vector<Result<Gva>> allocate(Keys keys, std::span<const std::uint64_t> sizes, Time idle);
  // Both copy every valid range, and then give the first error. A stored value is not written to.
  Status write(std::span<const GvaCopy<ConstPiece>> copies, Memory memory);
  Status read(std::span<const GvaCopy<Piece>> copies, Memory memory);
  // Reads like read(), but any process of the pool may hold the leases.
  Status read_borrowed(std::span<const GvaCopy<Piece>> copies, Memory memory);
  // Ends one allocation of each key. A value is stored once its writers, in any process, have
  // covered it. What a writer that failed may have written does not count.
  std::vector<Status> finish(Keys keys, const std::vector<bool>& succeeded);

  std::vector<Status> lease(Keys keys, Time duration);
  // Ends one lease of each key, and fails if some key had none.
  Status release(Keys keys);

 private:
  struct Allocation {
    DraftPointer draft;
    std::uint32_t writers = 0;  // They have not finished.
    bool is_shared = false;     // It has had two writers at once.
    // Once a writer has finished and left the rest to others, a removal of the key ends this
    // marker.
    std::uint64_t marker = 0;
    Time idle{};
    Deadline lapses;
  };
  using Allocations = std::map<Gva, Allocation>;

  // This is the address that describe() gave for a key just now, which the caller will use after
  // lease().
  struct ReportedAddress {
    std::uint64_t key_hash = 0;
    Gva gva = 0;
    Deadline until;
    Gva last_checked = 0;  // The latest lease was compared with this, which used `gva` up.
  };

  // Callers take 0 for a failure, and serials start there. The sum stays below 2^63.
  [[nodiscard]] Gva gva_of(std::uint64_t serial) const {
    const bool is_foreign = serial >= Pool::kFirstForeignSerial;
    return (std::uint64_t{1} << 48) + (start_ << (is_foreign ? 21 : 27)) + serial;
  }

  // These need the mutex.
  Allocation* allocation_at(Gva address);
  Allocation* allocation_of(std::string_view key);
  Result<Gva> join(Allocation& allocation, std::uint64_t size, Time idle, Deadline now);
  Result<Gva> open(const DraftPointer& draft, std::uint64_t size, Time idle, Deadline now);
  void close(const DraftState& draft);
  void note_finished(const DraftState& draft, Deadline now);
  std::uint32_t writers_of_stored(std::uint64_t key_hash, Deadline now);
  void end_writer_of_stored(std::uint64_t key_hash);
  Status check_finished(std::string_view key);
  Result<DraftPointer> end_writer(std::string_view key, bool succeeded, Deadline now);
  // These two take the mutex.
  void forget_if_removed(Keys keys);
  void watch_for_removal(Keys keys);
  Status check_skippable(Gva address, std::span<const ConstPiece> pieces);
  Deadline lapse(Deadline now);

  // The first two take the mutex.
  std::vector<KeyFacts> facts_of(Keys keys, const store::Findings& found);
  void remember_reported(Keys keys, std::span<const KeyFacts> facts);
  void show_lease(std::uint64_t key_hash, KeyFacts& fact, Deadline now);
  Gva name_remote(std::uint64_t key_hash, std::uint64_t size, std::vector<WriteId> replicas);
  bool moved_since_reported(std::uint64_t key_hash, Gva gva, bool was_in_memory, Deadline now);

  // The first three take the mutex.
  void lease_as_reported(Keys keys, Time duration, std::span<Status> results);
  std::vector<Status> lease_in_memory(Keys keys, Time duration, Flow flow);
  std::vector<Status> lease_remote(store::Tier& tier, Source& source, Keys keys, Time duration);
  Result<KnownValue*> begin_read(Gva address, Deadline now);

  // It takes the mutex.
  Status borrow(std::span<const GvaCopy<Piece>> copies);

  static Failure unknown(Gva address);
  void wake_by(Deadline deadline);
  void run_timer(const std::stop_token& stop);

  const std::shared_ptr<Cache> cache_;
  Pool& pool_;
  const store::Namespace space_ = cache_->space;
  const std::uint64_t start_ = pool_.attachment->pool_id() >> 30;  // It has 34 random bits.
  std::mutex mutex_;
  KnownValues known_;
  Allocations allocations_;
  std::unordered_map<std::string_view, Allocation*> allocations_by_key_;
  std::vector<ReportedAddress> reported_;  // It is indexed by key hash.

  std::condition_variable_any wake_;
  Deadline next_wake_ = Deadline::max();
  std::jthread timer_;
};

}  // namespace npukit::memcache
