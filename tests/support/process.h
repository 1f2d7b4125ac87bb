// Child processes for tests.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "support/emulation.h"

namespace npukit::test {

// Runs a function in a forked process, which fails if an assertion in it does. The process never
// outlives this object.
class Child {
 public:
  static constexpr int kKilled = -SIGKILL;
  static constexpr int kSkipped = 77;

  explicit Child(const std::function<void()>& body) {
    std::fflush(nullptr);
    pid_ = fork();
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  Child& operator=(Child&& other) noexcept {
    std::swap(pid_, other.pid_);
    return *this;
  }
  ~Child() {
    if (pid_ > 0) kill();
  }

  // The exit status, or minus the signal that ended it.
  int wait() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  int kill() {
    ::kill(pid_, SIGKILL);
    return wait();
  }
  [[nodiscard]] bool wait_until_stopped() const {
    siginfo_t event{};
    waitid(P_PID, pid_, &event, WSTOPPED | WEXITED | WNOWAIT);
    return event.si_code == CLD_STOPPED;
  }
  void resume() const { ::kill(pid_, SIGCONT); }
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
};

// An object that children forked later share with this process.
template <typename T>
std::shared_ptr<T> share_with_children() {
  void* memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {std::construct_at(static_cast<T*>(memory)), [](T* object) { munmap(object, sizeof(T)); }};
}

// False if it has not come true after a time that only a fault could take.
inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::seconds(is_emulated() ? 300 : 30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(is_emulated() ? 5000 : 100));
  }
  return true;
}

}  // namespace npukit::test

// Runs the statements in a child, which may exit with Child::kSkipped if it lacks a privilege.
#define RUN_IN_CHILD(...)                                                           \
  do {                                                                              \
    const int child_status = ::npukit::test::Child([&] __VA_ARGS__).wait();         \
    if (child_status == ::npukit::test::Child::kSkipped) {                          \
      GTEST_SKIP() << "this needs a privilege or a kernel feature that is missing"; \
    }                                                                               \
    ASSERT_EQ(child_status, 0);                                                     \
  } while (false)
