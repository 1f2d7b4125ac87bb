// Asking for a cache line ahead of its use.
#pragma once

#include <cstddef>
#include <span>

namespace npukit {

// To GCC the builtin has no effect, so it drops calls to a function that does nothing else.
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

inline void prefetch_lines(std::span<const std::byte> bytes) {
  constexpr std::size_t kShortestLine = 64;
  for (std::size_t at = 0; at < bytes.size(); at += kShortestLine) prefetch_line(&bytes[at]);
}

}  // namespace npukit
