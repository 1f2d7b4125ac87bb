// The stored values that one process has leased or written, by address and by key.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <vector>

#include "native/names.h"
#include "store/cache/leases.h"

namespace npukit::memcache {

using Gva = std::uint64_t;

// Names one value in the whole cluster.
struct WriteId {
  std::uint64_t pool_id = 0;
  std::uint64_t serial = 0;

  bool operator==(const WriteId&) const = default;
};

struct KnownValue {
  enum class Role : std::uint8_t {
    Readable,
    Superseded,  // This process's allocation lost to `found`, or went to another host.
    Lapsed,      // Its allocation was never finished.
  };
  // A value at other hosts.
  struct Remote {
    std::vector<WriteId> replicas;  // The first lease settles on one.
    std::shared_ptr<const RemoteValue> value;
    std::shared_ptr<const void> pin;
  };
  static constexpr std::uint32_t kUnpinned = UINT32_MAX;

  [[nodiscard]] bool is_idle() const { return pin_index == kUnpinned && copies == 0; }
  [[nodiscard]] bool has_expired(Deadline now) const { return leases != 0 && now > expires; }

  std::uint64_t key_hash = 0;
  KnownValue* same_key = nullptr;  // The next of those with that hash.
  Gva gva = 0;                // 0 while the record is spare.
  std::uint64_t size = 0;
  Found found;
  std::unique_ptr<Remote> remote;
  Role role = Role::Readable;
  bool was_allocated = false;
  // Writers that have it allocated, though it is stored, and when they count as gone.
  std::uint32_t writers = 0;
  Deadline writers_lapse;

  std::uint32_t leases = 0;
  std::uint32_t copies = 0;  // Under way.
  Deadline expires;          // Without leases, when it was last of interest.
  Deadline pinned_until;
  PinCells::Cell* cell = nullptr;
  std::uint32_t pin_index =
      kUnpinned;  // In the list of those with a pin that is still to be ended.
};

// A lease of a value in the pool's memory, which `cell` pins.
struct NewLease {
  std::uint64_t key_hash;
  Gva gva;
  Found found;
  std::uint64_t size;
  PinCells::Cell* cell;
  Deadline start;
  Deadline end;
};

// For one thread at a time. A value is forgotten only by trim(), and never while it is in use.
class KnownValues {
 public:
  explicit KnownValues(Pool& pool)
      : cells(pool.index.pins, pool.attachment->client()), pool_(pool) {}

  // The first of the key's values, or null. Two keys with one hash share a list. That can end a
  // lease early, but mixes up no bytes.
  [[nodiscard]] KnownValue* first_of(std::uint64_t key_hash) {
    index_leases();
    return slot_of(key_hash).first;
  }
  [[nodiscard]] bool has_pins() const { return !pinned_.empty() || !new_leases_.empty(); }
  // Overlaps the cache misses that a batch of first_of() or remember() would take one by one.
  void prefetch(std::span<const std::uint64_t> key_hashes);
  // The record of that address, made if need be.
  KnownValue& remember(std::uint64_t key_hash, Gva gva, std::uint64_t size, Deadline now);
  // The value that holds this byte, or null.
  [[nodiscard]] KnownValue* at(Gva address);

  // An engine leases on the thread that runs the model, and copies on another. So the pin is all
  // that is done now, and the next call that needs the table files the lease.
  void add_lease(const NewLease& lease) { new_leases_.push_back(lease); }
  // For a value that has its `cell` or far pin.
  void grant(KnownValue& value, Deadline start, Deadline end);
  // Its `cell` or far pin stays until `until` at least.
  void keep_pinned(KnownValue& value, Deadline until);
  // Ends its pin now, or once the copies under way have called end_copy().
  void unpin(KnownValue& value);
  // False if the value is no longer in the pool.
  [[nodiscard]] bool begin_copy(KnownValue& value);
  void end_copy(KnownValue& value);
  // Ends the pins whose time is up, and says when the next one's is.
  Deadline expire(Deadline now);

  // Keeps the table's size bounded. Call it between batches.
  void trim();

  PinCells cells;

 private:
  struct Slot {
    std::uint64_t key_hash = 0;
    KnownValue* first = nullptr;
  };

  // The key's slot, or the empty one where it would go.
  Slot& slot_of(std::uint64_t key_hash) {
    for (std::size_t at = key_hash;; ++at) {
      Slot& slot = slots_[at & (slots_.size() - 1)];
      if (slot.first == nullptr || slot.key_hash == key_hash) return slot;
    }
  }
  [[nodiscard]] std::size_t count() const { return records_.size() - spare_.size(); }
  void index_leases();
  void link(KnownValue& value);
  void rebuild_slots();
  void drop_pin_if_unused(KnownValue& value);

  static constexpr std::size_t kMinLimit = 1 << 17;

  Pool& pool_;
  std::vector<NewLease> new_leases_;
  std::deque<KnownValue> records_;
  std::vector<KnownValue*> spare_;
  std::vector<Slot> slots_{1};  // Under half full.
  // Most leases come in batches that are read at once, so the order is made on the first copy.
  std::map<Gva, KnownValue*> by_address_;
  std::vector<KnownValue*> unordered_;
  std::vector<KnownValue*> pinned_;
  std::size_t limit_ = kMinLimit;
};

}  // namespace npukit::memcache
