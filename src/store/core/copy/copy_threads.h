#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/cpu_set.h"

namespace npukit::store {

class CopyThreads {
 public:
  // Starts up to `helpers` threads on `cpus`; fewer if the system has no more to give.
  CopyThreads(const CpuSet& cpus, std::size_t helpers);
  ~CopyThreads();

  // Runs `work` on the calling thread, and at the same time on up to `max_helpers` idle helpers.
  // Returns when all of them have. `work` must take its tasks from a shared counter, so that the
  // caller alone can finish if no helper comes. Any number of threads may call this at once.
  void share(const std::function<void()>& work, std::size_t max_helpers);

 private:
  struct Job {
    const std::function<void()>* work;
    std::size_t helpers_wanted;
    int caller_cpu;
    std::atomic<int> running{0};
  };

  void serve();
  void spin_for_job() const;
  void leave_cpu(int cpu) const;

  const CpuSet cpus_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Job*> jobs_;            // These jobs want more helpers.
  std::atomic<bool> has_job_{false};  // Helpers spin on it without the mutex.
  bool stopping_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace npukit::store
