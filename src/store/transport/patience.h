// How long a wait on the network may last.
#pragma once

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>

#include "npukit/error.h"

namespace npukit::store::transport {

using Clock = std::chrono::steady_clock;

struct Patience {
  std::chrono::milliseconds silence{0};  // Counted afresh after every sign of life.
  Clock::time_point deadline = Clock::time_point::max();
  // Set when another stream of the same call has failed, so that a call is patient only once.
  const std::atomic<bool>* abandoned = nullptr;

  // For steps that get one allowance between them.
  [[nodiscard]] Patience from_now() const {
    return {silence, std::min(deadline, Clock::now() + silence), abandoned};
  }
  [[nodiscard]] bool is_over() const {
    return Clock::now() >= deadline || (abandoned != nullptr && abandoned->load());
  }
};

// Unreachable, unless one of the descriptors is ready in time.
Status wait_for(std::span<pollfd> descriptors, const Patience& patience);
Status wait_for(int descriptor, short events, const Patience& patience);

}  // namespace npukit::store::transport
