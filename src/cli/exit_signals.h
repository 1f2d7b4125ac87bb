// The signals that ask a long-running command to end.
#pragma once

#include <chrono>
#include <csignal>

namespace npukit::cli {

// SIGINT, SIGTERM and, unless under nohup, SIGHUP. They stay blocked in every thread until the
// process ends, so no call is ever interrupted, and a second one cannot cut the clean-up short.
// Make it before any thread.
class ExitSignals {
 public:
  ExitSignals() {
    sigemptyset(&watched_);
    sigaddset(&watched_, SIGINT);
    sigaddset(&watched_, SIGTERM);
    struct sigaction on_hangup{};
    sigaction(SIGHUP, nullptr, &on_hangup);
    if (on_hangup.sa_handler != SIG_IGN) sigaddset(&watched_, SIGHUP);
    sigset_t blocked = watched_;
    sigaddset(&blocked, SIGPIPE);  // Whoever read the output may have gone.
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  }

  // True if one has come, before or within that time, which is under a second.
  bool wait(std::chrono::milliseconds time = {}) {
    const timespec pause{.tv_nsec = std::chrono::nanoseconds(time).count()};
    received_ = received_ || sigtimedwait(&watched_, nullptr, &pause) > 0;
    return received_;
  }

 private:
  sigset_t watched_{};
  bool received_ = false;
};

}  // namespace npukit::cli
