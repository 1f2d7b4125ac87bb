// A clock that moves only when the test says so.
#pragma once

#include <atomic>

#include "store/core/clock.h"

namespace npukit::test {

// It is the store's clock for as long as it lives, so make it before the objects under test.
class ManualClock final : store::TimeSource {
 public:
  ManualClock() { store::Clock::inject(this); }
  ManualClock(const ManualClock&) = delete;
  ManualClock& operator=(const ManualClock&) = delete;
  ~ManualClock() override { store::Clock::inject(nullptr); }

  void advance(store::Duration time) { ticks_ += time.count(); }

 private:
  [[nodiscard]] store::Deadline now() const override {
    return store::Deadline(store::Duration(ticks_.load()));
  }

  std::atomic<store::Duration::rep> ticks_{
      std::chrono::steady_clock::now().time_since_epoch().count()};
};

}  // namespace npukit::test
