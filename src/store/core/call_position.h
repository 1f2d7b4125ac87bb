#pragma once

#include <cstddef>
#include <utility>

namespace npukit::store {

// While it lives, its thread's batches are steps of a larger call, which has `keys` before them.
// Eviction would otherwise take such steps for several ranks' parts of one short prefix.
class CallPosition {
 public:
  explicit CallPosition(std::size_t keys) : previous_(std::exchange(current_, keys)) {}
  CallPosition(const CallPosition&) = delete;
  CallPosition& operator=(const CallPosition&) = delete;
  ~CallPosition() { current_ = previous_; }

  static std::size_t current() { return current_; }

 private:
  static inline thread_local std::size_t current_ = 0;
  std::size_t previous_;
};

}  // namespace npukit::store
