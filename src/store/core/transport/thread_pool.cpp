#include "store/core/transport/thread_pool.h"

#include <system_error>

#include "base/thread.h"
#include "store/core/clock.h"

namespace npukit::store::transport {

bool Threads::start(const char* name, std::function<void()> body) {
  const std::scoped_lock lock(mutex_);
  if (is_joined_) return false;
  workers_.remove_if([](const Worker& worker) { return worker.has_ended.load(); });
  Worker& worker = workers_.emplace_back();
  try {
    worker.thread = start_thread(name, [&worker, body = std::move(body)](const std::stop_token&) {
      body();
      worker.has_ended = true;
    });
  } catch (const std::system_error&) {
    workers_.pop_back();
    return false;
  }
  return true;
}

void Threads::join() {
  std::list<Worker> workers;  // The threads are joined after the mutex is released.
  const std::scoped_lock lock(mutex_);
  is_joined_ = true;
  workers.swap(workers_);
}

ThreadPool::~ThreadPool() {
  const std::scoped_lock lock(mutex_);
  is_stopping_ = true;
  wake_.notify_all();
}

void ThreadPool::run(unsigned helpers, const std::function<void()>& work) {
  SharedWork task{&work};
  std::unique_lock lock(mutex_);
  queue_.insert(queue_.end(), helpers, &task);
  while (idle_ < queue_.size() && thread_count_ < max_threads_ &&
         threads_.start("npukit-stream", [this] { help(); })) {
    ++thread_count_;
    ++idle_;
  }
  lock.unlock();
  for (unsigned i = 0; i < helpers; ++i) wake_.notify_one();
  work();
  lock.lock();
  std::erase(queue_, &task);
  task.finished.wait(lock, [&] { return task.running == 0; });
}

void ThreadPool::help() {
  std::unique_lock lock(mutex_);
  for (;;) {
    Clock::wait_until(wake_, lock, Clock::now() + kIdleThreadLife,
                      [&] { return is_stopping_ || !queue_.empty(); });
    --idle_;
    if (queue_.empty()) break;
    SharedWork& task = *queue_.front();
    queue_.pop_front();
    ++task.running;
    lock.unlock();
    (*task.work)();
    lock.lock();
    ++idle_;
    if (--task.running == 0) task.finished.notify_one();
  }
  --thread_count_;
}

}  // namespace npukit::store::transport
