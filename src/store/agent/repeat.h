#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/thread.h"
#include "store/core/clock.h"

namespace npukit::store {

// Calls `task` at once and then after each pause, until the thread is stopped.
template <typename Task>
std::jthread repeat(const char* name, std::chrono::milliseconds pause, Task task) {
  return start_thread(name, [pause, task](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      task();
      Clock::wait_until(stopped, lock, Clock::now() + pause, [] { return false; }, stop);
    }
  });
}

}  // namespace npukit::store
