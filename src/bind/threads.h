// Processes and threads, as /proc shows them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "npukit/bind.h"

namespace npukit::bind {

struct Thread {
  pid_t id = 0;
  std::uint64_t started = 0;  // In clock ticks since boot. It tells apart two holders of one id.
  std::string name;
  Cpus cpus;
};

// Nothing if the thread has ended.
std::optional<Thread> find_thread(pid_t id);

// The main thread of a process that is running. The error says what else `pid` is.
Result<Thread> find_process(pid_t pid);

std::vector<Thread> threads_of(pid_t pid);
std::vector<pid_t> descendants_of(pid_t pid);

// Among the main threads of all visible processes, or among all their threads.
std::vector<pid_t> processes_named(std::string_view name);
std::vector<Thread> threads_named(std::string_view name);

struct Role {
  const char* name;
  Cpus cpus;
};

Role role_of(const Thread& thread, const DevicePlan& plan);

// Gives each thread the CPUs that `wanted` names for it, if any, and appends the changes. A thread
// that starts meanwhile may inherit a mask from before, so it looks again until it finds no such.
Status settle_threads(pid_t pid, const std::function<std::optional<Role>(const Thread&)>& wanted,
                      std::vector<Change>& changes);

}  // namespace npukit::bind
