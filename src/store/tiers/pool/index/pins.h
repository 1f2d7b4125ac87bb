// Pins: how a reader keeps an object's bytes from being reused, with no lock and no clock.
//
//   Reader                          Evictor
//   write the id in a pin block     retire the entry
//   mark the block as changed
//   full fence                      full fence
//   check that the entry is live    read the changed blocks; free the entry unless it has a pin
//
// At least one of the two sees the other's write.
//
// A revocable pin can end at any time. Its reader checks afterwards that it has not, and otherwise
// drops what it has read.
#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "store/tiers/pool/index/layout.h"

namespace npukit::store {

// Holds the pins of all clients at one moment, sorted and without repeats.
struct PinnedSet {
  std::vector<EntryId> all;
  std::vector<EntryId> of_users;  // It leaves out the store's own.
  std::vector<EntryId> held;      // These will not end by themselves.
};

class PinTable {
 public:
  static constexpr std::uint32_t kNoBlock = UINT32_MAX;
  static constexpr std::uint32_t kIdsPerBlock = std::tuple_size_v<decltype(PinBlock::ids)>;
  // The writer always reads the first blocks. Each read starts in one of them if it can, which
  // spares a small get the marks, in memory that all clients write.
  static constexpr std::uint32_t kPolledBlocks = 64;

  // This allows eight pins of every object, and thousands of threads that read at once.
  static std::uint64_t max_blocks(std::uint64_t max_objects) { return max_objects / 7 + (1 << 18); }
  // Returns the size of the marks, and of the writer's copies of the blocks.
  static std::uint64_t changes_bytes(std::uint64_t max_objects);

  PinTable(IndexHeader& header, std::byte* blocks, std::byte* changes);

  PinBlock& operator[](std::uint32_t block) const { return blocks_[block]; }
  [[nodiscard]] std::uint32_t block_of(const std::atomic<EntryId>* cell) const;

  // Returns an empty block that now belongs to `client`, or kNoBlock if the table is full.
  [[nodiscard]] std::uint32_t claim(ClientId client, PinKind kind, bool prefers_polled) const;
  // It must follow any change of a block's ids.
  void mark(std::uint32_t block) const {
    if (block < kPolledBlocks) return;
    marks_[block / 64].fetch_or(std::uint64_t{1} << block % 64, std::memory_order_release);
  }
  void release(std::uint32_t block) const;
  // Ends every client's revocable pins.
  void revoke() const;

  // It takes time in proportion to all the pins.
  [[nodiscard]] PinnedSet scan() const;
  [[nodiscard]] std::uint32_t blocks() const {
    return kPolledBlocks + header_->pin_blocks.load(std::memory_order_acquire);
  }
  [[nodiscard]] std::uint64_t table_bytes() const {
    return blocks() * (sizeof(PinBlock) + sizeof(SeenBlock));
  }

  // The rest needs the writer lock.

  // Begins with the evictor's fence, and reports each pin that has come (1) or gone (-1) since the
  // last call.
  void report_changes(const std::function<void(EntryId, int)>& report) const;
  // Makes the next report_changes() report every pin as new.
  void forget_reports() const;
  void release_dead(const std::function<bool(ClientId)>& is_alive) const;

 private:
  // This is a block as it was last reported.
  struct SeenBlock {
    std::uint32_t count;
    std::array<EntryId, kIdsPerBlock> ids;
  };

  static std::uint64_t marks_bytes(std::uint64_t max_objects);
  // Claims one of the `in_use` blocks from `first` on, or adds one if there are fewer than `most`.
  [[nodiscard]] std::uint32_t claim_among(ClientId client, std::uint32_t first,
                                          std::atomic<std::uint32_t>& in_use, std::uint64_t most,
                                          std::uint32_t& last_claimed) const;
  void compare(std::uint32_t block, const std::function<void(EntryId, int)>& report) const;

  IndexHeader* header_;
  PinBlock* blocks_;
  std::atomic<std::uint64_t>* marks_;
  SeenBlock* seen_;
};

// A reader calls it after adding pins, and before checking their entries.
inline void fence_pins() { std::atomic_thread_fence(std::memory_order_seq_cst); }

// Holds the pins of one call, on one thread.
class ScopedPins {
 public:
  ScopedPins(const PinTable& table, ClientId client) : table_(table), client_(client) {}
  ScopedPins(const ScopedPins&) = delete;
  ScopedPins& operator=(const ScopedPins&) = delete;
  ~ScopedPins();

  // Returns false if the table is full.
  [[nodiscard]] bool add(EntryId id);
  // It takes the place of fence_pins().
  void fence() const {
    if (block_ != PinTable::kNoBlock) table_.mark(block_);
    fence_pins();
  }

 private:
  const PinTable& table_;
  ClientId client_;
  std::uint32_t block_ = PinTable::kNoBlock;
  std::uint32_t count_ = 0;
};

// Holds pins that outlast a call. It is not thread-safe.
class PinCells {
 public:
  using Cell = std::atomic<EntryId>;

  PinCells(PinTable table, ClientId client, PinKind kind = PinKind::Held)
      : table_(table), client_(client), kind_(kind) {}
  PinCells(const PinCells&) = delete;
  PinCells& operator=(const PinCells&) = delete;
  ~PinCells() { release_blocks(); }

  // Returns null if the table is full.
  [[nodiscard]] Cell* pin(EntryId id);
  void unpin(Cell* cell);
  // Tells whether what has been read so far, under the pins that are left, may be wrong.
  [[nodiscard]] bool is_revoked() const;

 private:
  void release_blocks();

  PinTable table_;
  ClientId client_;
  PinKind kind_;
  std::vector<std::uint32_t> blocks_;
  std::vector<Cell*> free_cells_;
};

// Holds one client's pins that outlast a call. It is thread-safe, and a repeated pin takes no cell.
class HeldPins {
 public:
  HeldPins(PinTable table, ClientId client, PinKind kind) : cells_(table, client, kind) {}

  // Returns false if the table is full.
  [[nodiscard]] bool add(EntryId id);
  void remove(EntryId id);

 private:
  struct Pin {
    PinCells::Cell* cell;
    std::uint64_t holders;
  };

  std::mutex mutex_;
  PinCells cells_;
  std::unordered_map<EntryId, Pin> pins_;
};

}  // namespace npukit::store
