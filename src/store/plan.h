// The gather/scatter plan of one step of a batch.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/errors.h"
#include "store/session.h"

namespace npukit::store {

// Visits the runs of a pinned or reserved entry's value, in order: visit(arena, bytes).
template <typename Visit>
void for_each_run(const Index& index, std::span<const MappedArena> arenas, EntryId id,
                  Visit visit) {
  const Entry& entry = index.entries[id];
  const auto visit_at = [&](Address address, std::uint64_t size) {
    visit(address.arena(), arenas[address.arena()].memory.subspan(address.offset(), size));
  };
  std::uint64_t left = entry.size.load(std::memory_order_relaxed);
  if (entry.address.bits != Entry::kScattered.bits) {
    visit_at(entry.address, left);
    return;
  }
  for (ExtentId extent = entry.first_extent; left > 0; extent = index.extents[extent].next) {
    const std::uint64_t size = std::min(left, index.extents[extent].size);
    visit_at(index.extents[extent].address, size);
    left -= size;
  }
}

// Some bytes of a value.
struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// The same for a range of the value.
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

template <typename AnyPiece>
Result<std::uint64_t> total_size(std::span<const AnyPiece> pieces) {
  std::uint64_t size = 0;
  for (const auto& piece : pieces) {
    if (piece.data == nullptr && piece.size != 0) {
      return fail(ErrorCode::InvalidArgument, "a piece of {} bytes has a null address", piece.size);
    }
    if (__builtin_add_overflow(size, piece.size, &size)) {
      return fail(ErrorCode::InvalidArgument, "the pieces add up to more than 2^64 bytes");
    }
  }
  return size;
}

// The size of a valid item's value, or what is wrong with the item.
template <typename Item>
Result<std::uint64_t> validated_size(const Item& item) {
  if (!is_valid_key(item.key)) return invalid_key(item.key);
  return total_size(item.pieces);
}

// The range that an item's pieces fill, if a value of this size has it.
template <typename Item>
Result<Range> validated_range(const Item& item, std::uint64_t value_size) {
  NPUKIT_ASSIGN(const std::uint64_t size, total_size(item.pieces));
  if (item.offset <= value_size && size <= value_size - item.offset)
    return Range{item.offset, size};
  return fail(ErrorCode::SizeMismatch, "{} bytes at offset {} do not lie within a value of {}",
              size, item.offset, value_size);
}

// Add by rising item.
class Plan {
 public:
  Plan(Session& session, std::span<const MappedArena> arenas, std::size_t expected_pieces)
      : session_(session), arenas_(arenas), expected_pieces_(expected_pieces) {}
  // For add_buffer() alone.
  explicit Plan(Session& session) : Plan(session, {&kPrivateMemory, 1}, 0) {}

  // Pairs the pieces with the entry's extents, which have as many bytes.
  template <typename AnyPiece>
  void add(std::uint32_t item, EntryId id, std::span<const AnyPiece> pieces,
           std::optional<int> device) {
    Cursor<AnyPiece> cursor{pieces.data()};
    for_each_run(session_.index, arenas_, id, [&](std::uint32_t arena, std::span<std::byte> run) {
      add_run(item, arena, run, cursor, device);
    });
  }

  // The same for a range of the entry.
  template <typename AnyPiece>
  void add(std::uint32_t item, EntryId id, Range range, std::span<const AnyPiece> pieces,
           std::optional<int> device) {
    Cursor<AnyPiece> cursor{pieces.data()};
    for_each_run(session_.index, arenas_, id, range,
                 [&](std::uint32_t arena, std::span<std::byte> run) {
                   add_run(item, arena, run, cursor, device);
                 });
  }

  // The same for a buffer of this process that stands in for the pool.
  template <typename AnyPiece>
  void add_buffer(std::uint32_t item, std::span<std::byte> buffer, std::span<const AnyPiece> pieces,
                  std::optional<int> device) {
    Cursor<AnyPiece> cursor{pieces.data()};
    add_run(item, 0, buffer, cursor, device);
  }

  // Copies everything, and lists the items that failed.
  std::vector<DeviceCopier::Fault> run(Direction direction);

 private:
  // The transfers of one device, or those between the host and one NUMA node.
  struct Route {
    std::optional<int> device;
    int numa_node;
    std::vector<Transfer> transfers;
  };

  template <typename AnyPiece>
  struct Cursor {
    const AnyPiece* piece;
    std::size_t offset = 0;
  };

  // It has no memory to register, so device copies are staged.
  static constexpr MappedArena kPrivateMemory{};

  template <typename AnyPiece>
  void add_run(std::uint32_t item, std::uint32_t arena, std::span<std::byte> run,
               Cursor<AnyPiece>& cursor, std::optional<int> device) {
    auto& [piece, offset] = cursor;
    std::vector<Transfer>& transfers = route(device, arena);
    const std::size_t first = transfers.size();
    while (!run.empty()) {
      while (offset == piece->size) {
        ++piece;
        offset = 0;
      }
      // A Transfer serves both directions; a put only reads through this pointer.
      auto* user = const_cast<std::byte*>(static_cast<const std::byte*>(piece->data)) + offset;
      const std::size_t size = std::min(run.size(), piece->size - offset);
      if (transfers.size() > first && transfers.back().user + transfers.back().size == user) {
        transfers.back().size += size;
      } else {
        transfers.push_back({user, run.data(), size, item, arena});
      }
      run = run.subspan(size);
      offset += size;
    }
  }

  std::vector<Transfer>& route(std::optional<int> device, std::uint32_t arena);

  Session& session_;
  std::span<const MappedArena> arenas_;
  std::size_t expected_pieces_;
  std::vector<Route> routes_;
};

}  // namespace npukit::store
