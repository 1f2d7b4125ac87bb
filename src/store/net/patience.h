// How long a wait on the network may last.
#pragma once

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>
#include <stop_token>

#include "base/errors.h"

namespace npukit::store::net {

using Clock = std::chrono::steady_clock;

struct Patience {
  std::chrono::milliseconds silence{0};  // Counted afresh after every sign of life.
  Clock::time_point deadline = Clock::time_point::max();
  // Set when another stream of the same call has failed, so that a call is patient only once.
  const std::atomic<bool>* abandoned = nullptr;
  const std::stop_token* stop = nullptr;

  // However long the silence is.
  static Patience until(Clock::time_point deadline, const std::stop_token& stop) {
    return {std::chrono::years{1}, deadline, nullptr, &stop};
  }

  // For steps that get one allowance between them.
  [[nodiscard]] Patience from_now() const {
    return {silence, std::min(deadline, Clock::now() + silence), abandoned, stop};
  }
  [[nodiscard]] bool is_over() const {
    return Clock::now() >= deadline || (abandoned != nullptr && abandoned->load()) ||
           (stop != nullptr && stop->stop_requested());
  }
};

inline Failure no_answer() { return fail(ErrorCode::Unreachable, "it did not answer in time"); }

// Unreachable, unless one of the descriptors is ready in time.
Status wait_for(std::span<pollfd> descriptors, const Patience& patience);
Status wait_for(int descriptor, short events, const Patience& patience);

}  // namespace npukit::store::net
