// This is the layout of the index segment, which docs/pool-format.md describes. Any change here
// needs a new kFormatVersion and a migration.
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

inline constexpr std::uint32_t kFormatVersion = 2;
inline constexpr std::uint32_t kMaxClients = 1024;
inline constexpr std::uint32_t kMaxArenas = 256;
inline constexpr std::uint64_t kMaxObjects = std::uint64_t{1} << 27;

// This is a client's slot (low 10 bits) and that slot's generation (next 21, never 0). 0 means
// nobody.
using ClientId = std::uint32_t;
using ExtentId = std::uint32_t;  // Zero means none.

// This is a number that only the holder of the writer lock changes, and anyone may read.
class Gauge {
 public:
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void operator+=(std::uint64_t amount) { set(get() + amount); }
  void operator-=(std::uint64_t amount) { set(get() - amount); }
  void add_or_subtract(bool adds, std::uint64_t amount) {
    adds ? * this += amount : * this -= amount;
  }

 private:
  std::atomic<std::uint64_t> value_;
};

// Holds the arena in the top 16 bits, and the offset below.
struct Address {
  static constexpr int kOffsetBits = 48;
  std::uint64_t bits;

  static Address start_of(std::uint64_t arena) { return {arena << kOffsetBits}; }
  [[nodiscard]] std::uint32_t arena() const { return bits >> kOffsetBits; }
  [[nodiscard]] std::uint64_t offset() const { return bits & ((1ULL << kOffsetBits) - 1); }
};

// This is a run of an arena, owned by one entry or free. Together they tile every arena.
struct Extent {
  static constexpr ExtentId kOwned = UINT32_MAX;

  Address address;
  std::uint64_t size;
  ExtentId before;  // These are its neighbours in the arena.
  ExtentId after;
  ExtentId next;      // It is the value's next extent, or the next in the free list.
  ExtentId previous;  // It links the free list, or is kOwned.
};

enum class EntryState : std::uint8_t {
  Free,
  Writing,      // Space is reserved, and its owner is copying.
  Live,         // It is published. Look-ups accept only this state.
  Retired,      // It was evicted or removed, and is freed when no reader has it pinned.
  Abandoned,    // Its owner gave up and could not take the lock to say so.
  Quarantined,  // A device may still be writing to it.
};

// This is an entry's serial number, a multiple of 64 that the pool never repeats, plus its state.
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

// This is what an entry holds in place of its eviction order while it is not live.
struct EntryLinks {
  EntryId previous;
  EntryId next;
  ClientId owner;
  std::uint32_t waits_for_readers;  // It is 1 once a retired entry has been found pinned.
  std::uint64_t quarantined_at_ns;
};

// This is one object. Its key follows it, in 1 to 4 lines of 64 bytes. Look-ups read the atomic
// fields at any time; the others hold still for whoever has the entry pinned or reserved.
struct alignas(64) Entry {
  static constexpr Address kScattered{UINT64_MAX};

  std::atomic<EntryStamp> stamp;
  std::atomic<std::uint64_t> size;
  std::uint64_t hash;  // Look-ups read it too, through an atomic_ref.
  Address address;     // Unless it is kScattered, it saves readers a visit to the extent.
  ExtentId first_extent;
  std::atomic<std::uint16_t> key_length;
  std::atomic<bool> device_writing;
  std::atomic<bool> unseen_read;  // It was read, and the policy has not heard yet.
  union {
    PolicyNode order;
    EntryLinks links;
  };
};

// This is a line of the key table. A slot has an entry's id above the low half of its hash, or is
// 0.
struct alignas(64) Bucket {
  std::array<std::atomic<std::uint64_t>, 7> slots;
  std::atomic<std::uint32_t> overflow;  // It is the next bucket of the chain, or 0.
  // In a chain's first bucket, it rises when the chain shrinks.
  std::atomic<std::uint32_t> version;
};

enum class PinKind : std::uint32_t {
  Read,       // It ends with its call, so a put that needs the space waits a little for it.
  Held,       // It lasts until its user lets go, so such a put fails at once.
  Brief,      // The store made it for a copy of its own, so such a put waits as for a writer.
  Revocable,  // Its copy can be made again, so such a put waits a little and then revokes it.
  Revoked,    // It is no pin any more, and stays so until its owner releases the block.
};

// Holds the ids of entries that one client is reading.
struct alignas(kFalseSharingBytes) PinBlock {
  std::atomic<ClientId> owner;
  std::atomic<std::uint32_t> count;  // No id at or after this index is a pin.
  std::atomic<PinKind> kind;
  std::uint32_t chain;  // Only the owner uses it.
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
  std::atomic<std::uint64_t> size;  // Its segment may be longer, and has no pages past this.
  std::uint32_t reserved_huge_pages;
  std::atomic<std::uint32_t> growths;
};

// This is what a resize needs to know of an arena.
struct ArenaTail {
  Gauge fence;  // Unless it is 0, it is one more than the offset where allocation stops.
  Gauge free_past_fence;
  ExtentId last_extent;  // It is 0 if the arena is empty, or if format 1 did not record it.
  std::atomic<std::uint32_t> registered;  // It is 1 once a device runtime has locked its pages.
};

// Owns the second copy of a value that a resize moves: first the new one, and then the old.
struct Move {
  EntryId entry;
  ExtentId chain;         // It is 0 if the record is not in use.
  ExtentId replaced;      // It is the entry's old chain, during the switch.
  std::uint32_t copying;  // It is 0 once the chain only waits for the entry's readers.
};

enum class Sizing : std::uint32_t {
  AsCreated,
  Default,  // The pool has only the memory that it got because nobody gave a size.
  Resized,  // It has a fixed size, whatever its file says.
};

struct ResizeState {
  Gauge key_limit;  // Unless it is 0, it follows the capacity and takes the place of max_objects.
  std::atomic<Sizing> sizing;
  std::atomic<ClientId> resizer;
  std::uint32_t has_moves;
  std::array<ArenaTail, kMaxArenas> tails;
  std::array<Move, 1024> moves;
};

// Holds one arena's free extents by size, in eight bins for each power of two.
struct FreeLists {
  static constexpr std::size_t kBins = 320;

  Gauge bytes;
  std::array<std::uint64_t, kBins / 64> filled_bins;
  std::array<ExtentId, kBins> heads;
};

struct EntryTableState {
  std::atomic<std::uint32_t> slabs;
  std::uint32_t unused;
  std::array<EntryId, 4> free_heads;  // There is one for each key length in lines.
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
  Gauge writing_space;  // It includes quarantined space.
  Gauge pinned_space;   // It and pinned_objects count live values, as of the last count of pins.
  Gauge slack;          // Eviction keeps this much free, so that fragments can merge.
  Gauge next_serial;
  Gauge index_allowance;  // The index may grow to this before free memory is checked again.
  Gauge policy_bytes;
  Gauge last_sweep_ns;
  Gauge waiter_since_ns;  // The oldest waiting put began to wait then. 0 means none.
  Gauge waiter_seen_ns;
  Gauge puts;
  Gauge evictions;
  Gauge recoveries;
  EntryId writing_head;
  EntryId retired_head;  // Those that wait for readers come last.
  Gauge pinned_objects;
  Gauge quota_policy_bytes;
};

// All zero, apart from max_objects, is an empty pool with no memory.
struct IndexHeader {
  static constexpr std::uint32_t kMigrated = 2;  // In needs_recovery, it says that nobody died.

  std::uint64_t max_objects;
  std::atomic<std::uint32_t> destroyed;
  std::atomic<std::uint32_t> arena_slots;  // No arena at or after this index is in use.
  std::atomic<std::uint32_t> ready_arenas;
  std::atomic<std::uint32_t> pin_blocks;
  std::array<std::uint64_t, 3> unused;
  std::atomic<std::uint32_t> has_offered_arenas;
  std::atomic<std::uint32_t> arena_resizes;
  std::atomic<std::uint32_t> polled_pin_blocks;
  std::array<std::atomic<std::uint64_t>, 5> promoted_bytes;

  alignas(kFalseSharingBytes) KeyTableState keys;

  alignas(kFalseSharingBytes) std::atomic<std::uint64_t> reads_logged;
  std::atomic<std::uint64_t> misses;

  alignas(kFalseSharingBytes) std::atomic<std::uint32_t> writer_lock;
  std::atomic<std::uint32_t> needs_recovery;
  std::uint64_t reads_drained;
  EntryTableState entries;
  ExtentTableState extents;
  Counters counters;
  std::atomic<ClientId> stuck_writer;  // Unless it is 0, a waiter has given up on this holder.

  alignas(4096) std::array<std::atomic<std::uint32_t>, kMaxClients> client_generations;
  std::array<ArenaRecord, kMaxArenas> arenas;
  std::array<FreeLists, kMaxArenas> free_lists;
  ResizeState resize;
};

static_assert(sizeof(Extent) == 32 && sizeof(Entry) == 64 && sizeof(Bucket) == 64);
static_assert(sizeof(PinBlock) == 256 && sizeof(ArenaRecord) == 32 && sizeof(FreeLists) == 1328);
static_assert(offsetof(IndexHeader, keys) == 128 && offsetof(IndexHeader, writer_lock) == 384);
static_assert(offsetof(IndexHeader, counters) == 464 && offsetof(IndexHeader, arenas) == 8192);

// Returns the pool space that a value of this size takes.
constexpr std::uint64_t space_for(std::uint64_t size) { return round_up(size, kPoolGranuleBytes); }

}  // namespace npukit::store
