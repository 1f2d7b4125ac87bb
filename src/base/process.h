// Running other programs, without a shell.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "npukit/error.h"

namespace npukit {

struct Program {
  std::vector<std::string> arguments;              // The first is looked up in PATH.
  std::map<std::string, std::string> environment;  // Set on top of this process's.
};

struct Captured {
  int status = 0;  // As a shell gives it: 128 plus the signal, if one ended the program.
  std::string output;
  std::string errors;
};

// Runs the program with no input, and keeps the first 16 MiB of each stream. NotFound if there is
// no such program. On Timeout it is killed, along with its process group. So it is, with
// Closed, once `interrupted` says so, which is asked every few milliseconds.
Result<Captured> run_captured(const Program& program, std::chrono::milliseconds timeout,
                              const std::function<bool()>& interrupted = {});

// Runs the program on this process's standard streams, and gives its status as above. Signals that
// another process sends to the calling one are passed on, so other threads must have them blocked
// (start_thread's do). `while_running` is called with the program's pid every `interval`.
Result<int> run_attached(const Program& program,
                         const std::function<void(pid_t)>& while_running = {},
                         std::chrono::milliseconds interval = std::chrono::seconds(1));

}  // namespace npukit
