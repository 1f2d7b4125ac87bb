#include "native/gva/gva_space.h"

#include "base/thread.h"

namespace npukit::memcache {

Failure GvaSpace::unknown(Gva address) {
  return fail(ErrorCode::NotFound, "GVA {:#x} is in no value that this process can use", address);
}

void GvaSpace::wake_by(Deadline deadline) {
  if (deadline >= next_wake_) return;
  if (!timer_.joinable()) {
    timer_ =
        start_thread("npukit-leases", [this](const std::stop_token& stop) { run_timer(stop); });
  }
  next_wake_ = deadline;
  wake_.notify_one();
}

void GvaSpace::run_timer(const std::stop_token& stop) {
  // Each round visits every lease, so those that end close together end in one.
  constexpr std::chrono::milliseconds kMinPause{10};
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Deadline now = Clock::now();
    if (now >= next_wake_) {
      next_wake_ = std::max(std::min(known_.expire(now), lapse(now)), now + kMinPause);
    }
    const Deadline planned = next_wake_;
    Clock::wait_until(wake_, lock, planned, [&] { return next_wake_ != planned; }, stop);
  }
}

}  // namespace npukit::memcache
