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
    Superseded,  // The allocation lost to `found`, or went to another host.
    Lapsed,      // Its allocation was never finished.
  };
  // Describes a value on other hosts.
  struct Remote {
    std::vector<WriteId> replicas;  // The first lease settles on one.
    std::shared_ptr<const RemoteValue> value;
    std::shared_ptr<const void> pin;
  };
  static constexpr std::uint32_t kUnpinned = UINT32_MAX;

  [[nodiscard]] bool is_idle() const { return pin_index == kUnpinned && copies == 0; }
  [[nodiscard]] bool has_expired(Deadline now) const { return leases != 0 && now > expires; }

  std::uint64_t key_hash = 0;
  KnownValue* same_key = nullptr;  // It links the values with this hash.
  Gva gva = 0;                     // It is 0 while the record is unused.
  std::uint64_t size = 0;
  Found found;
  std::unique_ptr<Remote> remote;
  Role role = Role::Readable;
  bool was_allocated = false;
  // These writers have it allocated although it is stored. They expire at `writers_lapse`.
  std::uint32_t writers = 0;
  Deadline writers_lapse;

  std::uint32_t leases = 0;
  std::uint32_t copies = 0;  // They are in progress.
  Deadline expires;          // Without leases, it is the time of last use.
  Deadline pinned_until;
  PinCells::Cell* cell = nullptr;
  std::uint32_t pin_index = kUnpinned;  // It is the value's index in `pinned_`.
};

// This is a lease of a value in the pool's memory, which `cell` pins.
struct NewLease {
  std::uint64_t key_hash;
  Gva gva;
  Found found;
  std::uint64_t size;
  PinCells::Cell* cell;
  Deadline start;
  Deadline end;
};

// Holds the stored values that one process has leased or written. It is not thread-safe. Only
// trim() forgets a value, and never while it is in use.
class KnownValues {
 public:
  explicit KnownValues(Pool& pool)
      : cells(pool.index.pins, pool.attachment->client()), pool_(pool) {}

  // Returns the first of the key's values, or null. Two keys with one hash share a list. That can
  // end a lease early, but mixes up no bytes.
  [[nodiscard]] KnownValue* first_of(std::uint64_t key_hash) {
    index_leases();
    return slot_of(key_hash).first;
  }
  [[nodiscard]] bool has_pins() const { return !pinned_.empty() || !new_leases_.empty(); }
  // Overlaps the cache misses that a batch of first_of() or remember() would take one by one.
  void prefetch(std::span<const std::uint64_t> key_hashes);
  // Returns the record of that address, made if need be.
  KnownValue& remember(std::uint64_t key_hash, Gva gva, std::uint64_t size, Deadline now);
  // Returns the value that holds this byte, or null.
  [[nodiscard]] KnownValue* at(Gva address);

  // An engine leases on the thread that runs the model, and copies on another. So only the pin is
  // taken now, and the next call that needs the table indexes the lease.
  void add_lease(const NewLease& lease) { new_leases_.push_back(lease); }
  // The value must have its `cell` or remote pin.
  void grant(KnownValue& value, Deadline start, Deadline end);
  // Keeps its `cell` or remote pin at least until `until`.
  void keep_pinned(KnownValue& value, Deadline until);
  // Ends its pin now, or once the copies in progress have called end_copy().
  void unpin(KnownValue& value);
  // Returns false if the value is no longer in the pool.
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

  // Returns the key's slot, or the empty one where it would go.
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
  std::vector<Slot> slots_{1};  // It stays under half full.
  // Most leases come in batches that are read at once, so the order is made on the first copy.
  std::map<Gva, KnownValue*> by_address_;
  std::vector<KnownValue*> unordered_;
  std::vector<KnownValue*> pinned_;
  std::size_t limit_ = kMinLimit;
};

}  // namespace npukit::memcache
