#include "store/core/transport/thread_pool.h"

#include <system_error>

#include "base/thread.h"
#include "store/core/clock.h"

namespace npukit::store::transport {

bool Threads::start(const char* name, std::function<void()> body) {
  const std::scoped_lock lock(mutex_);
  if (is_joined_) return false;
  members_.remove_if([](const Member& member) { return member.has_ended.load(); });
  Member& member = members_.emplace_back();
  try {
    member.thread = start_thread(name, [&member, body = std::move(body)](const std::stop_token&) {
      body();
      member.has_ended = true;
    });
  } catch (const std::system_error&) {
    members_.pop_back();
    return false;
  }
  return true;
}

void Threads::join() {
  std::list<Member> members;  // They join as it goes, after the lock.
  const std::scoped_lock lock(mutex_);
  is_joined_ = true;
  members.swap(members_);
}

ThreadPool::~ThreadPool() {
  const std::scoped_lock lock(mutex_);
  is_stopping_ = true;
  posted_.notify_all();
}

void ThreadPool::run(unsigned helpers, const std::function<void()>& work) {
  Task task{&work};
  std::unique_lock lock(mutex_);
  openings_.insert(openings_.end(), helpers, &task);
  while (idle_ < openings_.size() && thread_count_ < max_threads_ &&
         threads_.start("npukit-stream", [this] { help(); })) {
    ++thread_count_;
    ++idle_;
  }
  lock.unlock();
  for (unsigned i = 0; i < helpers; ++i) posted_.notify_one();
  work();
  lock.lock();
  std::erase(openings_, &task);
  task.finished.wait(lock, [&] { return task.running == 0; });
}

void ThreadPool::help() {
  std::unique_lock lock(mutex_);
  for (;;) {
    Clock::wait_until(posted_, lock, Clock::now() + kIdleThreadLife,
                      [&] { return is_stopping_ || !openings_.empty(); });
    --idle_;
    if (openings_.empty()) break;
    Task& task = *openings_.front();
    openings_.pop_front();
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
