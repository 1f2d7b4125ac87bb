// Where the blocks of a PagedBuffer lie, and the checks of a call's ids.
#pragma once

#include <optional>

#include "base/errors.h"
#include "npukit/paged.h"
#include "store/core/copy/transfer.h"

namespace npukit::store {

struct PagedLayout {
  struct Run {
    std::byte* data;  // In block 0.
    std::size_t size;
    std::int64_t step;  // From one block to the next.
  };
  struct LayerStart {
    std::size_t run;
    std::uint64_t offset;  // In the value.
  };

  static const PagedLayout& of(const PagedBuffer& buffer) { return *buffer.layout_; }

  [[nodiscard]] LayerRange all_layers() const { return {0, starts.size() - 1}; }
  [[nodiscard]] std::span<const Run> runs_of(LayerRange layers) const {
    return std::span(runs)
        .first(starts[layers.first + layers.count].run)
        .subspan(starts[layers.first].run);
  }

  std::vector<Run> runs;
  std::vector<LayerStart> starts{{0, 0}};  // The last one is the end of the last layer.
  BlockId blocks = 0;
  Memory memory = Memory::Host;
  Status is_writable;
  bool has_separate_blocks = false;  // If so, it is certain that no two blocks share a byte.
  std::shared_ptr<const void> owner;
};

std::vector<Block> blocks_of(const PagedBuffer& buffer, std::span<const BlockId> ids);

// It fails unless there is a block for each of `keys`, and each can be copied in that direction.
Status check_blocks(std::size_t keys, std::span<const Block> blocks, Direction direction);
Status check_id(const PagedBuffer& buffer, BlockId id);
Status check_layers(const PagedBuffer& buffer, LayerRange layers);

// Holds the pieces of checked blocks: of those layers, or else of all.
template <typename AnyPiece>
class BlockPieces {
 public:
  explicit BlockPieces(std::span<const Block> blocks, std::optional<LayerRange> layers = {}) {
    const auto runs_of = [&](const Block& block) {
      const PagedLayout& layout = PagedLayout::of(block.buffer);
      return layout.runs_of(layers.value_or(layout.all_layers()));
    };
    std::size_t most = 0;
    for (const Block& block : blocks) most += runs_of(block).size();
    pieces_.reserve(most);
    starts_.reserve(blocks.size() + 1);
    for (const Block& block : blocks) {
      const std::byte* end = nullptr;
      for (const PagedLayout::Run& run : runs_of(block)) {
        std::byte* const data = run.data + block.id * run.step;
        if (data == end) {
          pieces_.back().size += run.size;
        } else {
          pieces_.push_back({data, run.size});
        }
        end = data + run.size;
      }
      starts_.push_back(pieces_.size());
    }
  }

  std::span<const AnyPiece> operator[](std::size_t block) const {
    return std::span(pieces_).first(starts_[block + 1]).subspan(starts_[block]);
  }

 private:
  std::vector<AnyPiece> pieces_;
  std::vector<std::size_t> starts_{0};
};

}  // namespace npukit::store
