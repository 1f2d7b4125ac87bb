// A chore that a thread does again and again.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/thread.h"

namespace npukit::store {

// Calls `chore` at once and then after each pause, until the thread is stopped.
template <typename Chore>
std::jthread repeat(const char* name, std::chrono::milliseconds pause, Chore chore) {
  return start_thread(name, [pause, chore](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      chore();
      stopped.wait_for(lock, stop, pause, [] { return false; });
    }
  });
}

}  // namespace npukit::store
