#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace npukit::store {

// While it lives, the thread that made it waits only briefly for the pool's writers. A read that
// would bring values into the pool makes one, since it can also do without.
class ShortWaits {
 public:
  static constexpr std::chrono::milliseconds kLimit{500};

  ShortWaits() = default;
  ShortWaits(const ShortWaits&) = delete;
  ShortWaits& operator=(const ShortWaits&) = delete;
  ~ShortWaits() { are_on_ = were_on_; }

  static bool are_on() { return are_on_; }
  static std::chrono::milliseconds limit(std::chrono::milliseconds timeout) {
    return are_on_ ? std::min(timeout, kLimit) : timeout;
  }

 private:
  static inline thread_local bool are_on_ = false;
  bool were_on_ = std::exchange(are_on_, true);
};

}  // namespace npukit::store
