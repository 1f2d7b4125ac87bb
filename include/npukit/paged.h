// An engine's paged KV cache, described once so that the store's calls need only block ids.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "npukit/store.h"

namespace npukit {

namespace store {
struct PagedLayout;
}  // namespace store

// One block, of all layers together, may lie in at most this many separate runs of bytes.
inline constexpr std::size_t kMaxRunsPerBlock = 65536;

struct Axis {
  std::int64_t length = 0;
  std::int64_t stride = 0;  // In bytes.
};

// An array of bytes whose first axis is the block. A block's bytes count in row-major order.
struct PagedLayer {
  // Describes blocks that lie back to back.
  static PagedLayer dense(void* data, std::int64_t blocks, std::int64_t block_bytes) {
    return {data, {{blocks, block_bytes}, {block_bytes, 1}}};
  }

  void* data = nullptr;
  std::vector<Axis> axes;
  bool is_read_only = false;
};

// Copies share one description, which never changes, so any thread and any store may use it.
class PagedBuffer {
 public:
  // The layers must have the same number of blocks. They are all on the host or all on one device.
  // `owner` is kept for as long as a copy of the buffer lives.
  static Result<PagedBuffer> describe(std::span<const PagedLayer> layers,
                                      Memory memory = Memory::Host,
                                      std::shared_ptr<const void> owner = {});

  [[nodiscard]] std::size_t num_layers() const;
  [[nodiscard]] BlockId num_blocks() const;
  // It is the size of a value, which is one block of each layer, in order.
  [[nodiscard]] std::uint64_t block_bytes() const;

 private:
  friend struct store::PagedLayout;
  explicit PagedBuffer(std::shared_ptr<const store::PagedLayout> layout)
      : layout_(std::move(layout)) {}
  std::shared_ptr<const store::PagedLayout> layout_;
};

// With it, one batch can take its blocks from several buffers.
struct Block {
  const PagedBuffer& buffer;
  BlockId id = 0;
};

struct LayerRange {
  std::size_t first = 0;
  std::size_t count = 1;
};

}  // namespace npukit
