#include "store/core/copy/buffer.h"

#include "base/errors.h"
#include "topology/memory.h"

namespace npukit::store {

Result<Buffer> Buffer::allocate(std::uint64_t size) {
  if (size > SpareBuffers::kBytes) NPUKIT_TRY(topology::require_memory(size));
  Buffer buffer;
  buffer.data_ = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-avoid-c-arrays)
  buffer.size_ = size;
  return buffer;
}

Result<Buffer> SpareBuffers::take(std::uint64_t size) {
  {
    const std::scoped_lock lock(mutex_);
    if (size <= kBytes && !buffers_.empty()) {
      Buffer buffer = std::move(buffers_.back());
      buffers_.pop_back();
      return buffer;
    }
  }
  return Buffer::allocate(std::max(size, kBytes));
}

void SpareBuffers::keep(Buffer buffer) {
  constexpr std::size_t kMaxKept = 4;
  const std::scoped_lock lock(mutex_);
  if (buffer.bytes().size() == kBytes && buffers_.size() < kMaxKept)
    buffers_.push_back(std::move(buffer));
}

}  // namespace npukit::store
