// Asking for a cache line ahead of its use.
#pragma once

namespace npukit {

// To GCC the builtin has no effect, so it drops calls to a function that does nothing else.
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace npukit
