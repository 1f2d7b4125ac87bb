#pragma once

#include <cstddef>
#include <cstdint>

namespace npukit::store {

enum class Direction { ToPool, FromPool };

// This is one contiguous, non-empty run of bytes between a caller's memory and one arena. A plan
// lists its transfers by rising `item`, and pieces of one item that are adjacent on both sides are
// merged.
struct Transfer {
  std::byte* user = nullptr;
  std::byte* pool = nullptr;
  std::size_t size = 0;
  std::uint32_t item = 0;
  std::uint32_t arena = 0;
};

}  // namespace npukit::store
