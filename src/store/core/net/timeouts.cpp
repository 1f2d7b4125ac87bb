#include "store/core/net/timeouts.h"

#include <cerrno>

namespace npukit::store::net {

Status wait_for(std::span<pollfd> descriptors, const Timeouts& timeouts) {
  constexpr std::chrono::milliseconds kInterruptCheck{20};
  const Timeouts once = timeouts.from_now();
  const bool may_be_interrupted = once.abandoned != nullptr || once.stop != nullptr;
  // The last poll comes after the deadline, so an answer counts even if this thread was delayed.
  for (bool is_last = false;; is_last = once.is_over()) {
    Duration left = is_last ? Duration::zero() : Clock::time_to_block(once.deadline);
    if (may_be_interrupted) left = std::min<Duration>(left, kInterruptCheck);
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(left);
    const timespec timeout{seconds.count(), std::chrono::nanoseconds(left - seconds).count()};
    const int ready = ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return fail_errno(errno, "wait for a socket");
    if (is_last) return no_answer();
  }
}

Status wait_for(int descriptor, short events, const Timeouts& timeouts) {
  pollfd wanted{.fd = descriptor, .events = events};
  return wait_for({&wanted, 1}, timeouts);
}

}  // namespace npukit::store::net
