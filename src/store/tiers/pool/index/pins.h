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

// Holds the pins of all clients at one moment, sorted and without repeats.
struct PinnedSet {
  std::vector<EntryId> all;
  std::vector<EntryId> held;  // These will not end by themselves.

  [[nodiscard]] bool contains(EntryId id) const { return std::ranges::binary_search(all, id); }
};

class PinTable {
 public:
  static constexpr std::uint32_t kNoBlock = UINT32_MAX;

  // This allows eight pins of every object, and thousands of threads that read at once.
  static std::uint64_t max_blocks(std::uint64_t max_objects) { return max_objects / 7 + (1 << 18); }

  PinTable(IndexHeader& header, std::byte* blocks)
      : header_(&header), blocks_(reinterpret_cast<PinBlock*>(blocks)) {}

  PinBlock& operator[](std::uint32_t block) const { return blocks_[block]; }

  // Returns an empty block that now belongs to `client`, or kNoBlock if the table is full.
  [[nodiscard]] std::uint32_t claim(ClientId client, bool held) const;
  void release(std::uint32_t block) const;

  // Begins with the evictor's fence.
  [[nodiscard]] PinnedSet scan() const;
  // It needs the writer lock.
  void release_dead(const std::function<bool(ClientId)>& is_alive) const;

  [[nodiscard]] std::uint64_t table_bytes() const { return blocks() * sizeof(PinBlock); }

 private:
  [[nodiscard]] std::uint32_t blocks() const {
    return header_->pin_blocks.load(std::memory_order_acquire);
  }

  IndexHeader* header_;
  PinBlock* blocks_;
};

// Holds the pins of one call, on one thread.
class ScopedPins {
 public:
  ScopedPins(PinTable table, ClientId client) : table_(table), client_(client) {}
  ScopedPins(const ScopedPins&) = delete;
  ScopedPins& operator=(const ScopedPins&) = delete;
  ~ScopedPins();

  // Returns false if the table is full.
  [[nodiscard]] bool add(EntryId id);

 private:
  PinTable table_;
  ClientId client_;
  std::uint32_t block_ = PinTable::kNoBlock;
  std::uint32_t count_ = 0;
};

enum class PinKind : std::uint8_t {
  Held,   // It lasts until its user lets go, so a put that needs the space fails at once.
  Brief,  // It ends by itself, so such a put waits for it.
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

// A reader calls it after adding pins, and before checking their entries.
inline void fence_pins() { std::atomic_thread_fence(std::memory_order_seq_cst); }

}  // namespace npukit::store
