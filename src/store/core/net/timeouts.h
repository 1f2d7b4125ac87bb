#pragma once

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>
#include <stop_token>

#include "base/errors.h"
#include "store/core/clock.h"

namespace npukit::store::net {

struct Timeouts {
  std::chrono::milliseconds silence{0};  // It restarts whenever the other end makes progress.
  Deadline deadline = Deadline::max();
  // It is set when another stream of the same call has failed, so that a call times out only once.
  const std::atomic<bool>* abandoned = nullptr;
  const std::stop_token* stop = nullptr;

  // Waits until the deadline, however long the other end is silent.
  static Timeouts until(Deadline deadline, const std::stop_token& stop) {
    return {std::chrono::years{1}, deadline, nullptr, &stop};
  }

  // Makes several steps share one timeout.
  [[nodiscard]] Timeouts from_now() const {
    return {silence, std::min(deadline, Clock::now() + silence), abandoned, stop};
  }
  [[nodiscard]] bool is_over() const {
    return Clock::now() >= deadline || (abandoned != nullptr && abandoned->load()) ||
           (stop != nullptr && stop->stop_requested());
  }
};

inline Failure no_answer() { return fail(ErrorCode::Unreachable, "it did not answer in time"); }

// Fails with Unreachable unless one of the descriptors is ready in time.
Status wait_for(std::span<pollfd> descriptors, const Timeouts& timeouts);
Status wait_for(int descriptor, short events, const Timeouts& timeouts);

}  // namespace npukit::store::net
