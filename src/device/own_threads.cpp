#include "device/own_threads.h"

#include <system_error>

#include "base/errors.h"
#include "base/thread.h"

namespace npukit::device {
namespace {

thread_local bool own_thread = false;

}  // namespace

void mark_own_thread() { own_thread = true; }
bool is_own_thread() { return own_thread; }

Status OwnThreads::run(const std::function<Status()>& work) {
  std::unique_lock lock(mutex_);
  if (callers_ >= threads_.size()) {
    try {
      threads_.push_back(
          start_thread("npukit-device", [this](const std::stop_token& stop) { serve(stop); }));
    } catch (const std::system_error& error) {
      if (threads_.empty()) return fail_errno(error.code().value(), "start a device thread");
    }
  }
  ++callers_;
  std::future<Status> result = tasks_.emplace_back(std::cref(work)).get_future();
  lock.unlock();
  posted_.notify_one();
  result.wait();
  lock.lock();
  --callers_;
  return result.get();
}

void OwnThreads::serve(const std::stop_token& stop) {
  mark_own_thread();
  std::unique_lock lock(mutex_);
  while (posted_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
    std::packaged_task<Status()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
}

}  // namespace npukit::device
