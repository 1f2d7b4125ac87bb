// Threads start on demand, and end when they have been idle.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace npukit::store::transport {

inline constexpr std::chrono::seconds kIdleThreadLife{10};

class Threads {
 public:
  ~Threads() { join(); }

  // Returns false if no thread can be had, or after join().
  bool start(const char* name, std::function<void()> body);
  void join();

 private:
  struct Worker {
    std::atomic<bool> has_ended{false};
    std::jthread thread;
  };

  std::mutex mutex_;
  std::list<Worker> workers_;
  bool is_joined_ = false;
};

// Lends threads to calls.
class ThreadPool {
 public:
  explicit ThreadPool(unsigned max_threads) : max_threads_(max_threads) {}
  ~ThreadPool();

  // Runs `work` here, and on up to `helpers` other threads that come free before it has returned
  // here. Then waits for those. It must not throw.
  void run(unsigned helpers, const std::function<void()>& work);

 private:
  struct SharedWork {
    const std::function<void()>* work;
    unsigned running = 0;
    std::condition_variable finished;
  };

  void help();

  const unsigned max_threads_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<SharedWork*> queue_;  // It has one item for each helper that is wanted.
  unsigned thread_count_ = 0;
  unsigned idle_ = 0;
  bool is_stopping_ = false;
  Threads threads_;
};

}  // namespace npukit::store::transport
