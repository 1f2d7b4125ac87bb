// Crash points let tests kill or stop a client between any two steps of an operation.
#pragma once

#include <atomic>

namespace npukit::store {

using CrashHook = void (*)(const char* step);
inline std::atomic<CrashHook> crash_hook{nullptr};

// It also keeps the compiler from moving a store across the step, which recovery relies on.
inline void crash_point(const char* step) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (const CrashHook hook = crash_hook.load(std::memory_order_relaxed)) [[unlikely]] {
    hook(step);
  }
}

}  // namespace npukit::store
