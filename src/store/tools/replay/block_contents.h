// The bytes that a replay stores for each block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "npukit/store.h"
#include "store/tools/replay/trace.h"

namespace npukit::store {

// Each byte depends on the block's id and on its position in the block. A block is a label that no
// other has, then stretches of one table of noise, so it takes no time or memory to fill.
class BlockContents {
 public:
  explicit BlockContents(std::uint64_t block_size);

  static std::uint64_t label_of(BlockId id);
  [[nodiscard]] std::size_t pieces_per_block() const;
  // Fills in pieces_per_block() pieces. They point into this object, and at `label`.
  void describe(const std::uint64_t& label, std::span<ConstPiece> pieces) const;
  // Compares every byte.
  [[nodiscard]] bool matches(BlockId id, std::span<const std::byte> block) const;

 private:
  [[nodiscard]] ConstPiece piece(const std::uint64_t& label, std::size_t index) const;

  std::uint64_t block_size_;
  std::vector<std::uint64_t> noise_;
};

}  // namespace npukit::store
