#pragma once

#include <atomic>

#include "store/core/clock.h"

namespace npukit::store {

// Orders a pool's puts and removals. It is the wall clock, but it never goes back.
class PoolClock {
 public:
  [[nodiscard]] WallTime now() const {
    return Clock::wall_time() + ahead_.load(std::memory_order_relaxed);
  }

  // Returns a time that is later than all that it has returned, in any process.
  WallTime tick() {
    // Ticks within one step of the wall clock run a little ahead of it.
    constexpr WallTime kTolerance = 1'000'000;
    for (WallTime last = last_.load();;) {
      WallTime ahead = ahead_.load();
      const WallTime wall = Clock::wall_time();
      if (wall + ahead + kTolerance < last) ahead_.compare_exchange_strong(ahead, last - wall);
      const WallTime next = std::max(wall + ahead, last + 1);
      if (last_.compare_exchange_weak(last, next)) return next;
    }
  }

 private:
  std::atomic<WallTime> last_;
  std::atomic<WallTime> ahead_;  // It adds up the wall clock's steps back.
};

}  // namespace npukit::store
