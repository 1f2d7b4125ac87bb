// Tests can replace the store's clock, and every wait for a deadline follows the replacement.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace npukit::store {

using Deadline = std::chrono::steady_clock::time_point;
using Duration = Deadline::duration;
// These are nanoseconds since 1970. Unlike a Deadline, they mean something after a reboot.
using WallTime = std::int64_t;
// Two times below this can be added or subtracted with no overflow.
inline constexpr WallTime kEndOfTime = WallTime{1} << 62;

constexpr std::int64_t to_ns(std::chrono::nanoseconds duration) { return duration.count(); }

class TimeSource {
 public:
  virtual ~TimeSource() = default;
  [[nodiscard]] virtual Deadline now() const = 0;
};

class Clock {
 public:
  // Null brings the system's monotonic clock back. Times are compared through shared memory, so
  // all clients of a pool need the same source, from before they attach until they have left.
  static void inject(const TimeSource* source) {
    if (source != nullptr) wall_ahead_.store(system_time() - to_ns(source->now() - Deadline()));
    injected_.store(source);
  }

  static WallTime wall_time() {
    const TimeSource* const source = injected_.load(std::memory_order_acquire);
    return source == nullptr ? system_time() : to_ns(source->now() - Deadline()) + wall_ahead_;
  }

  static Deadline now() {
    const TimeSource* const source = injected_.load(std::memory_order_acquire);
    return source == nullptr ? std::chrono::steady_clock::now() : source->now();
  }

  // Returns how long a thread may block before it reads the clock again. An injected one can jump.
  static Duration time_to_block(Deadline deadline) {
    const Duration longest = injected_.load(std::memory_order_relaxed) == nullptr
                                 ? Duration(std::chrono::hours(1))
                                 : std::chrono::milliseconds(1);
    return std::clamp(deadline - now(), Duration::zero(), longest);
  }

  // Works like a condition variable's wait_until, with a stop token last if that takes one.
  template <typename Condition, typename Lock, typename Predicate, typename... Stop>
  static bool wait_until(Condition& condition, Lock& lock, Deadline deadline, Predicate is_done,
                         const Stop&... stop) {
    while (!condition.wait_for(lock, stop..., time_to_block(deadline), is_done)) {
      if (now() >= deadline || (stop.stop_requested() || ...)) return false;
    }
    return true;
  }

 private:
  static WallTime system_time() {
    return to_ns(std::chrono::system_clock::now().time_since_epoch());
  }

  static inline std::atomic<WallTime> wall_ahead_{0};
  static inline std::atomic<const TimeSource*> injected_{nullptr};
};

// Shared memory holds times in this form. They decide only how long someone waits.
inline std::uint64_t now_ns() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

// A time from the future was read in another time namespace, and counts as long past.
inline bool has_passed(std::chrono::nanoseconds duration, std::uint64_t since_ns) {
  return now_ns() - since_ns >= static_cast<std::uint64_t>(duration.count());
}

}  // namespace npukit::store
