#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/errors.h"
#include "store/core/copy/copier.h"
#include "store/core/key.h"

namespace npukit::store {

using MappedArena = DeviceCopier::Arena;

struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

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

// Returns the size of a valid item's value, or what is wrong with the item.
template <typename Item>
Result<std::uint64_t> validated_size(const Item& item) {
  if (!is_valid_key(item.key)) return invalid_key(item.key);
  return total_size(item.pieces);
}

// Returns the range that an item's pieces fill, if a value of this size has it.
template <typename Item>
Result<Range> validated_range(const Item& item, std::uint64_t value_size) {
  NPUKIT_ASSIGN(const std::uint64_t size, total_size(item.pieces));
  if (item.offset <= value_size && size <= value_size - item.offset)
    return Range{item.offset, size};
  return fail(ErrorCode::SizeMismatch, "{} bytes at offset {} do not lie within a value of {}",
              size, item.offset, value_size);
}

// Items must be added in rising order.
class Plan {
 public:
  Plan(Copier& copier, std::span<const MappedArena> arenas, std::size_t expected_pieces)
      : arenas_(arenas), copier_(copier), expected_pieces_(expected_pieces) {}
  // A plan made this way supports only add_buffer().
  explicit Plan(Copier& copier) : Plan(copier, {&kPrivateMemory, 1}, 0) {}

  // Pairs the pieces with a buffer of this process, which has as many bytes.
  template <typename AnyPiece>
  void add_buffer(std::uint32_t item, std::span<std::byte> buffer, std::span<const AnyPiece> pieces,
                  std::optional<int> device) {
    Cursor<AnyPiece> cursor{pieces.data()};
    add_run(item, 0, buffer, cursor, device);
  }

  // Copies everything, and lists the items that failed.
  std::vector<DeviceCopier::Fault> run(Direction direction);

 protected:
  template <typename AnyPiece>
  struct Cursor {
    const AnyPiece* piece;
    std::size_t offset = 0;
  };

  template <typename AnyPiece>
  void add_run(std::uint32_t item, std::uint32_t arena, std::span<std::byte> run,
               Cursor<AnyPiece>& cursor, std::optional<int> device) {
    auto& [piece, offset] = cursor;
    std::vector<Transfer>& transfers = transfers_for(device, arena);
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

  const std::span<const MappedArena> arenas_;

 private:
  // Groups the transfers of one device, or those between the host and one NUMA node.
  struct TransferGroup {
    std::optional<int> device;
    int numa_node;
    std::vector<Transfer> transfers;
  };

  // It has no memory to register, so device copies are staged.
  static constexpr MappedArena kPrivateMemory{};

  std::vector<Transfer>& transfers_for(std::optional<int> device, std::uint32_t arena);

  Copier& copier_;
  std::size_t expected_pieces_;
  std::vector<TransferGroup> groups_;
};

}  // namespace npukit::store
