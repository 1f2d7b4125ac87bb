// Ending a thread's wait for another process early, as Ctrl-C does in Python.
#pragma once

#include <chrono>
#include <functional>

#include "base/errors.h"

namespace npukit {

// While it lives, the waits of the thread that made it call `is_due` a few times a second. Once
// that has given true, they all fail. Scopes nest, and one with no function cannot be interrupted.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> is_due = {});
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  // For each round of a wait. The caller holds no lock that other processes share for long.
  static Status check();

 private:
  std::function<bool()> is_due_;
  InterruptScope* outer_;
  std::chrono::steady_clock::time_point next_call_;
  bool is_interrupted_ = false;
};

}  // namespace npukit
