#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/size.h"
#include "npukit/error.h"

namespace npukit::store {

// Holds a value that is in no arena. It is not zeroed.
class Buffer {
 public:
  // Fails with OutOfMemory if the host or its cgroup is short of that much.
  static Result<Buffer> allocate(std::uint64_t size);
  [[nodiscard]] std::span<std::byte> bytes() const { return {data_.get(), size_}; }

 private:
  std::unique_ptr<std::byte[]> data_;  // NOLINT(*-avoid-c-arrays): a vector would zero it.
  std::size_t size_ = 0;
};

// Reuses buffers, since a first touch costs more than a copy. It is thread-safe.
class SpareBuffers {
 public:
  static constexpr std::uint64_t kBytes = 64 * kMiB;

  // It has at least this size, and at least kBytes.
  Result<Buffer> take(std::uint64_t size);
  void keep(Buffer buffer);

 private:
  std::mutex mutex_;
  std::vector<Buffer> buffers_;
};

}  // namespace npukit::store
