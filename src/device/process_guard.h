// When a vendor's runtime must not be called: after a fork, and while the process exits.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "npukit/error.h"

namespace npukit::device {

class ProcessGuard {
 public:
  // Fails in a forked child of the process that claimed the runtime, and once exit handlers run.
  [[nodiscard]] Status check() const;
  // The same, and records that the runtime is initialised in this process.
  Status claim();

  // Makes check() fail before the exit handlers that have been registered so far run. Call it after
  // each step in which the runtime may have made static objects.
  static void watch_for_exit();

 private:
  std::atomic<std::uint64_t> generation_{0};  // Of the process that claimed it; 0 if none has.
};

// Stands in for Runtime::device_of() when the runtime cannot answer: memory that the host can read
// is host memory, and anything else gives `error`.
Result<std::optional<int>> host_memory_or(const void* pointer, const Error& error);

}  // namespace npukit::device
