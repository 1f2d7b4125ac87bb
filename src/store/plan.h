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

// The size of a valid item's value, or what is wrong with the item.
template <typename Item>
Result<std::uint64_t> validated_size(const Item& item) {
  if (!is_valid_key(item.key)) return invalid_key(item.key);
  std::uint64_t size = 0;
  for (const auto& piece : item.pieces) {
    if (piece.data == nullptr && piece.size != 0) {
      return fail(ErrorCode::InvalidArgument, "a piece of {} bytes has a null address", piece.size);
    }
    if (__builtin_add_overflow(size, piece.size, &size)) {
      return fail(ErrorCode::InvalidArgument, "the pieces add up to more than 2^64 bytes");
    }
  }
  return size;
}

class Plan {
 public:
  Plan(Session& session, std::span<const MappedArena> arenas, std::size_t expected_pieces)
      : session_(session), arenas_(arenas), expected_pieces_(expected_pieces) {}

  // Pairs the pieces with the entry's extents, which have as many bytes. Add by rising item.
  template <typename AnyPiece>
  void add(std::uint32_t item, EntryId id, std::span<const AnyPiece> pieces,
           std::optional<int> device) {
    auto piece = pieces.begin();
    std::size_t offset = 0;
    for_each_run(session_.index, arenas_, id, [&](std::uint32_t arena, std::span<std::byte> run) {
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
    });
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

  std::vector<Transfer>& route(std::optional<int> device, std::uint32_t arena);

  Session& session_;
  std::span<const MappedArena> arenas_;
  std::size_t expected_pieces_;
  std::vector<Route> routes_;
};

}  // namespace npukit::store
