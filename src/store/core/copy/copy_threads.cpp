#include "store/core/copy/copy_threads.h"

#include <sched.h>

#include <chrono>
#include <system_error>

#include "base/log.h"
#include "base/thread.h"

namespace npukit::store {
namespace {

// Batches come in bursts, and waking a sleeping core costs about as much as this.
constexpr std::chrono::microseconds kSpinTime{150};
constexpr int kSpinsBeforeYield = 2000;

}  // namespace

CopyThreads::CopyThreads(const CpuSet& cpus, std::size_t helpers) : cpus_(cpus) {
  try {
    while (helpers_.size() < helpers) {
      helpers_.push_back(start_thread("npukit-copy", [this](const std::stop_token&) { serve(); }));
    }
  } catch (const std::system_error& error) {
    log(LogLevel::Info, "copying with {} helper threads: {}", helpers_.size(), error.what());
  }
}

CopyThreads::~CopyThreads() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

void CopyThreads::share(const std::function<void()>& work, std::size_t max_helpers) {
  const std::size_t helpers_wanted = std::min(max_helpers, helpers_.size());
  if (helpers_wanted == 0) {
    work();
    return;
  }
  Job job{&work, helpers_wanted, sched_getcpu()};
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(&job);
    has_job_.store(true, std::memory_order_relaxed);
  }
  for (std::size_t i = 0; i < helpers_wanted; ++i) wake_.notify_one();
  work();
  {
    const std::scoped_lock lock(mutex_);
    std::erase(jobs_, &job);
    has_job_.store(!jobs_.empty(), std::memory_order_relaxed);
  }
  // Each helper has at most one short task left.
  for (int spins = 0; job.running.load(std::memory_order_acquire) != 0; ++spins) {
    spins < kSpinsBeforeYield ? cpu_relax() : std::this_thread::yield();
  }
}

void CopyThreads::serve() {
  (void)bind_this_thread(cpus_);  // It still copies if this fails.
  for (;;) {
    spin_for_job();
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    Job& job = *jobs_.front();
    if (job.caller_cpu == sched_getcpu() && cpus_.size() > 1) {
      const int shared_cpu = job.caller_cpu;
      job.caller_cpu = -1;  // Try only once.
      lock.unlock();
      leave_cpu(shared_cpu);
      continue;
    }
    job.running.fetch_add(1, std::memory_order_relaxed);
    if (--job.helpers_wanted == 0) jobs_.erase(jobs_.begin());
    has_job_.store(!jobs_.empty(), std::memory_order_relaxed);
    lock.unlock();
    (*job.work)();
    job.running.fetch_sub(1, std::memory_order_release);
  }
}

void CopyThreads::spin_for_job() const {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!has_job_.load(std::memory_order_relaxed) && std::chrono::steady_clock::now() < deadline) {
    cpu_relax();
  }
}

// The scheduler likes to wake a thread on its waker's CPU, where a helper is of no use.
void CopyThreads::leave_cpu(int cpu) const {
  CpuSet others = cpus_;
  others.erase(cpu);
  (void)bind_this_thread(others);
}

}  // namespace npukit::store
