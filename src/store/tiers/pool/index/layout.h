// What the index segment holds, byte for byte. docs/pool-format.md describes it in words.
// Any change here needs a new kFormatVersion and a migration.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/size.h"
#include "npukit/pool.h"
#include "store/tiers/pool/eviction/policy.h"

namespace npukit::store {

static_assert(std::endian::native == std::endian::little);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::uint32_t kMaxClients = 1024;
inline constexpr std::uint32_t kMaxArenas = 256;
inline constexpr std::uint64_t kMaxObjects = std::uint64_t{1} << 27;

// A client's slot (low 10 bits) and that slot's generation (next 21, never 0). 0 means nobody.
using ClientId = std::uint32_t;
using ExtentId = std::uint32_t;  // 0 means none.

// A number that only the holder of the writer lock changes, and anyone may read.
class Gauge {
 public:
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void operator+=(std::uint64_t amount) { set(get() + amount); }
  void operator-=(std::uint64_t amount) { set(get() - amount); }

 private:
  std::atomic<std::uint64_t> value_;
};

// A place in the pool: the arena in the top 16 bits, the offset below.
struct Address {
  static constexpr int kOffsetBits = 48;
  std::uint64_t bits;

  static Address start_of(std::uint64_t arena) { return {arena << kOffsetBits}; }
  [[nodiscard]] std::uint32_t arena() const { return bits >> kOffsetBits; }
  [[nodiscard]] std::uint64_t offset() const { return bits & ((1ULL << kOffsetBits) - 1); }
};

// A run of an arena, owned by one entry or free. Together they tile every arena.
struct Extent {
  static constexpr ExtentId kOwned = UINT32_MAX;

  Address address;
  std::uint64_t size;
  ExtentId before;  // Neighbours in the arena.
  ExtentId after;
  ExtentId next;      // The value's next extent, or the next in the free list.
  ExtentId previous;  // In the free list, else kOwned.
};

enum class EntryState : std::uint8_t {
  Free,
  Writing,      // Space is reserved, and its owner is copying.
  Live,         // Published. The only state that a look-up accepts.
  Retired,      // Evicted or removed; freed when no reader has it pinned.
  Abandoned,    // Its owner gave up and could not take the lock to say so.
  Quarantined,  // A device may still be writing to it.
};

// An entry's serial number, a multiple of 64 that the pool never repeats, plus its state.
struct EntryStamp {
  static constexpr std::uint64_t kStateMask = kPoolGranuleBytes - 1;
  std::uint64_t bits;

  [[nodiscard]] EntryState state() const { return static_cast<EntryState>(bits & kStateMask); }
  [[nodiscard]] std::uint64_t serial() const { return bits & ~kStateMask; }
  [[nodiscard]] EntryStamp in(EntryState state) const {
    return {serial() | static_cast<std::uint64_t>(state)};
  }
  bool operator==(const EntryStamp&) const = default;
};

// What an entry holds in place of its eviction order while it is not live.
struct EntryLinks {
  EntryId previous;
  EntryId next;
  ClientId owner;
  std::uint32_t unused;
  std::uint64_t quarantined_at_ns;
};

// One object. Its key follows it, in 1 to 4 lines of 64 bytes. Look-ups read the atomic fields at
// any time; the others hold still for whoever has the entry pinned or reserved.
struct alignas(64) Entry {
  static constexpr Address kScattered{UINT64_MAX};

  std::atomic<EntryStamp> stamp;
  std::atomic<std::uint64_t> size;
  std::uint64_t hash;
  Address address;  // Saves readers a visit to the extent, unless it is kScattered.
  ExtentId first_extent;
  std::atomic<std::uint16_t> key_length;
  std::atomic<bool> device_writing;
  std::atomic<bool> unseen_read;  // It was read, and the policy has not heard yet.
  union {
    PolicyNode order;
    EntryLinks links;
  };
};

// A line of the key table. A slot has an entry's id above the low half of its hash, or is 0.
struct alignas(64) Bucket {
  std::array<std::atomic<std::uint64_t>, 7> slots;
  std::atomic<std::uint32_t> overflow;  // The next bucket of the chain, or 0.
  std::atomic<std::uint32_t> version;   // Of a chain's first bucket: rises when the chain shrinks.
};

// Entries that one client is reading.
struct alignas(kFalseSharingBytes) PinBlock {
  std::atomic<ClientId> owner;
  std::atomic<std::uint32_t> count;  // No id at or after this index is a pin.
  std::atomic<std::uint32_t> held;   // 1 if the pins last until the user lets go.
  std::uint32_t chain;               // For the owner's own use.
  std::array<std::atomic<EntryId>, 60> ids;
};

enum class ArenaState : std::uint32_t {
  Unused,
  Committing,  // Its lender is backing it with pages.
  Offered,     // The next writer takes it into use.
  Ready,
};

struct ArenaRecord {
  std::atomic<ArenaState> state;
  std::atomic<ClientId> lender;
  std::int32_t segment_id;
  std::int32_t numa_node;
  std::uint64_t size;
  std::uint32_t reserved_huge_pages;
  std::uint32_t unused;
};

// One arena's free extents, by size: eight bins for each power of two.
struct FreeLists {
  static constexpr std::size_t kBins = 320;

  Gauge bytes;
  std::array<std::uint64_t, kBins / 64> filled_bins;
  std::array<ExtentId, kBins> heads;
};

struct EntryTableState {
  std::atomic<std::uint32_t> slabs;
  std::uint32_t unused;
  std::array<EntryId, 4> free_heads;  // By lines of key.
  Gauge in_use;
};

struct KeyTableState {
  std::atomic<std::uint32_t> added_buckets;
  std::atomic<std::uint32_t> overflow_buckets;
  std::uint32_t free_overflow;
  std::uint32_t unused;
};

struct ExtentTableState {
  Gauge high_water;
  Gauge in_use;
  Gauge free_bytes;
  ExtentId spare_head;
  std::uint32_t unused;
};

struct Counters {
  Gauge objects;
  Gauge value_bytes;
  Gauge live_space;
  Gauge writing_space;  // Quarantined space included.
  Gauge largest_space;
  Gauge slack;  // Space that eviction keeps free, so that fragments can merge.
  Gauge next_serial;
  Gauge index_allowance;  // The index may grow to this before free memory is checked again.
  Gauge policy_bytes;
  Gauge last_sweep_ns;
  Gauge waiter_since_ns;  // Of the put that has waited longest for room, or 0.
  Gauge waiter_seen_ns;
  Gauge puts;
  Gauge evictions;
  Gauge recoveries;
  EntryId writing_head;
  EntryId retired_head;
};

// All zero, apart from max_objects, is an empty pool with no memory.
struct IndexHeader {
  std::uint64_t max_objects;
  std::atomic<std::uint32_t> destroyed;
  std::atomic<std::uint32_t> arena_slots;  // No arena at or after this index is in use.
  std::atomic<std::uint32_t> ready_arenas;
  std::atomic<std::uint32_t> pin_blocks;
  std::array<std::atomic<std::uint64_t>, 3> promoted_bytes;
  std::atomic<std::uint32_t> has_offered_arenas;

  alignas(kFalseSharingBytes) KeyTableState keys;

  alignas(kFalseSharingBytes) std::atomic<std::uint64_t> reads_logged;
  std::atomic<std::uint64_t> misses;

  alignas(kFalseSharingBytes) std::atomic<std::uint32_t> writer_lock;
  std::atomic<std::uint32_t> needs_recovery;
  std::uint64_t reads_drained;
  EntryTableState entries;
  ExtentTableState extents;
  Counters counters;

  alignas(4096) std::array<std::atomic<std::uint32_t>, kMaxClients> client_generations;
  std::array<ArenaRecord, kMaxArenas> arenas;
  std::array<FreeLists, kMaxArenas> free_lists;
};

static_assert(sizeof(Extent) == 32 && sizeof(Entry) == 64 && sizeof(Bucket) == 64);
static_assert(sizeof(PinBlock) == 256 && sizeof(ArenaRecord) == 32 && sizeof(FreeLists) == 1328);
static_assert(offsetof(IndexHeader, keys) == 128 && offsetof(IndexHeader, writer_lock) == 384);
static_assert(offsetof(IndexHeader, counters) == 464 && offsetof(IndexHeader, arenas) == 8192);

// The pool space that a value of this size takes.
constexpr std::uint64_t space_for(std::uint64_t size) { return round_up(size, kPoolGranuleBytes); }

}  // namespace npukit::store
