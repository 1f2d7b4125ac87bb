// Pins: how a reader keeps an object's bytes from being reused, with no lock and no clock.
//
//   Reader                          Evictor
//   write the id in a pin block     retire the entry
//   full fence                      full fence
//   check that the entry is live    read every pin block; free the entry unless it is there
//
// At least one of the two sees the other's write.
#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "store/tiers/pool/index/layout.h"

namespace npukit::store {

// The pins of all clients at one moment, sorted and without repeats.
struct PinnedSet {
  std::vector<EntryId> all;
  std::vector<EntryId> held;  // Those that will not end by themselves.

  [[nodiscard]] bool contains(EntryId id) const { return std::ranges::binary_search(all, id); }
};

class PinTable {
 public:
  static constexpr std::uint32_t kNoBlock = UINT32_MAX;

  // Room for eight pins of every object, and for thousands of threads that read at once.
  static std::uint64_t max_blocks(std::uint64_t max_objects) { return max_objects / 7 + (1 << 18); }

  PinTable(IndexHeader& header, std::byte* blocks)
      : header_(&header), blocks_(reinterpret_cast<PinBlock*>(blocks)) {}

  PinBlock& operator[](std::uint32_t block) const { return blocks_[block]; }

  // An empty block that now belongs to `client`, or kNoBlock if the table is full.
  [[nodiscard]] std::uint32_t claim(ClientId client, bool held) const;
  void release(std::uint32_t block) const;

  // Begins with the evictor's fence.
  [[nodiscard]] PinnedSet scan() const;
  // Needs the writer lock.
  void release_dead(const std::function<bool(ClientId)>& is_alive) const;

  [[nodiscard]] std::uint64_t table_bytes() const { return blocks() * sizeof(PinBlock); }

 private:
  [[nodiscard]] std::uint32_t blocks() const {
    return header_->pin_blocks.load(std::memory_order_acquire);
  }

  IndexHeader* header_;
  PinBlock* blocks_;
};

// The pins of one call, on one thread.
class ScopedPins {
 public:
  ScopedPins(PinTable table, ClientId client) : table_(table), client_(client) {}
  ScopedPins(const ScopedPins&) = delete;
  ScopedPins& operator=(const ScopedPins&) = delete;
  ~ScopedPins();

  // False if the table is full.
  [[nodiscard]] bool add(EntryId id);

 private:
  PinTable table_;
  ClientId client_;
  std::uint32_t block_ = PinTable::kNoBlock;
  std::uint32_t count_ = 0;
};

// Places for pins that outlast a call. For one thread at a time.
class PinCells {
 public:
  using Cell = std::atomic<EntryId>;

  PinCells(PinTable table, ClientId client) : table_(table), client_(client) {}
  PinCells(const PinCells&) = delete;
  PinCells& operator=(const PinCells&) = delete;
  ~PinCells() { release_blocks(); }

  // Null if the table is full.
  [[nodiscard]] Cell* pin(EntryId id);
  void unpin(Cell* cell);

 private:
  void release_blocks();

  PinTable table_;
  ClientId client_;
  std::vector<std::uint32_t> blocks_;
  std::vector<Cell*> free_cells_;
};

// One client's pins that outlast a call. Thread-safe. Pinning an object again takes no more room.
class HeldPins {
 public:
  HeldPins(PinTable table, ClientId client) : cells_(table, client) {}

  // False if the table is full.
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

// The reader's fence: after adding pins, and before checking their entries.
inline void fence_pins() { std::atomic_thread_fence(std::memory_order_seq_cst); }

}  // namespace npukit::store
