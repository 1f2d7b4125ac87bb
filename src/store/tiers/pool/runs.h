#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// Visits the runs of a pinned or reserved entry's value, in order: visit(arena, bytes).
template <typename Visit>
void for_each_run(const Index& index, std::span<const MappedArena> arenas, EntryId id,
                  Visit visit) {
  Entry& entry = index.entries[id];
  const auto visit_at = [&](Address address, std::uint64_t size) {
    visit(address.arena(), arenas[address.arena()].memory.subspan(address.offset(), size));
  };
  std::uint64_t left = entry.size.load(std::memory_order_relaxed);
  // A resize may move the value just now. Both copies then last as long as the pin.
  const Address only{std::atomic_ref(entry.address.bits).load(std::memory_order_acquire)};
  if (only.bits != Entry::kScattered.bits) {
    visit_at(only, left);
    return;
  }
  const ExtentId first = std::atomic_ref(entry.first_extent).load(std::memory_order_acquire);
  for (ExtentId extent = first; left > 0; extent = index.extents[extent].next) {
    const std::uint64_t size = std::min(left, index.extents[extent].size);
    visit_at(index.extents[extent].address, size);
    left -= size;
  }
}

// Does the same for a range of the value.
template <typename Visit>
void for_each_run(const Index& index, std::span<const MappedArena> arenas, EntryId id, Range range,
                  Visit visit) {
  for_each_run(index, arenas, id, [&](std::uint32_t arena, std::span<std::byte> run) {
    const std::uint64_t skipped = std::min(range.offset, run.size());
    const std::uint64_t taken = std::min(range.size, run.size() - skipped);
    range = {range.offset - skipped, range.size - taken};
    if (taken != 0) visit(arena, run.subspan(skipped, taken));
  });
}

class EntryPlan : public Plan {
 public:
  EntryPlan(Pool& pool, std::span<const MappedArena> arenas, std::size_t expected_pieces)
      : Plan(pool.copier, arenas, expected_pieces), index_(pool.index) {}

  // Pairs the pieces with the entry's extents, which have as many bytes.
  template <typename AnyPiece>
  void add(std::uint32_t item, EntryId id, std::span<const AnyPiece> pieces,
           std::optional<int> device) {
    Cursor<AnyPiece> cursor{pieces.data()};
    for_each_run(index_, arenas_, id, [&](std::uint32_t arena, std::span<std::byte> run) {
      add_run(item, arena, run, cursor, device);
    });
  }

  // Does the same for a range of the entry.
  template <typename AnyPiece>
  void add(std::uint32_t item, EntryId id, Range range, std::span<const AnyPiece> pieces,
           std::optional<int> device) {
    Cursor<AnyPiece> cursor{pieces.data()};
    for_each_run(index_, arenas_, id, range, [&](std::uint32_t arena, std::span<std::byte> run) {
      add_run(item, arena, run, cursor, device);
    });
  }

 private:
  const Index& index_;
};

}  // namespace npukit::store
