#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace npukit::store {

struct CopyKernel {
  std::string_view name;
  // Copies without overlap, at any alignment, bypassing the cache where it can. `upcoming` is the
  // source that the caller will copy next, to be prefetched; it may be empty.
  void (*copy)(std::byte* to, const std::byte* from, std::size_t size,
               std::span<const std::byte> upcoming);
};

// Returns the kernels that this CPU can run, fastest first. The last is plain memcpy.
std::span<const CopyKernel> copy_kernels();

// Orders this thread's streaming stores before its later stores.
void fence_streaming_stores();

}  // namespace npukit::store
