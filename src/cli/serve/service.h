// What a process that runs as a service owes to its surroundings.
#pragma once

#include <chrono>
#include <csignal>
#include <string_view>

namespace npukit::cli {

// SIGINT, SIGTERM and, unless under nohup, SIGHUP. They stay blocked until the process ends, so a
// second one cannot cut the clean-up short. Make it before any thread.
class ExitSignals {
 public:
  ExitSignals();

  // True if one came in that time, which is under a second.
  bool wait(std::chrono::milliseconds time);

 private:
  sigset_t watched_{};
};

// Each client on each other host has connections of its own, and the usual limit is 1,024.
void raise_open_file_limit();

// Sends "READY=1" or the like, if systemd has named a socket for it.
void notify_systemd(std::string_view state);

}  // namespace npukit::cli
