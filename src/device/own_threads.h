// AscendCL cannot take a context away from a thread that has had one. So an application's thread
// that has none hands its work to a thread of ours, which may keep one.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "npukit/error.h"

namespace npukit::device {

// Declares that the calling thread is npukit's own, so that a device may be left current on it.
void mark_own_thread();
bool is_own_thread();

// Grows to as many threads as there have been callers at once.
class OwnThreads {
 public:
  // Runs `work` on one of them, and waits for it.
  Status run(const std::function<Status()>& work);

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::packaged_task<Status()>> tasks_;
  std::size_t callers_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace npukit::device
