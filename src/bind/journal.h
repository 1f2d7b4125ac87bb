// What one worker's masks were before it was bound, and the plan that it was given.
#pragma once

#include <map>

#include "bind/shared.h"
#include "bind/threads.h"

namespace npukit::bind {

struct Journal {
  // These four tell the process from every other, past or future.
  std::string boot;
  std::uint64_t pid_namespace = 0;
  pid_t pid = 0;
  std::uint64_t started = 0;

  DevicePlan plan;
  bool with_descendants = false;  // They inherited the binding, as under `bind run`.
  Cpus inherited;                 // What a thread would have started with, without the binding.
  Cpus given;                     // Every CPU of every plan that the worker has had.
  std::map<std::pair<pid_t, std::uint64_t>, Cpus> threads;  // By id and start time.
  std::vector<Shared> shared;

  // An empty journal for this process.
  static Journal of(const Thread& process);

  [[nodiscard]] std::string file_name() const;
  [[nodiscard]] bool is_from_this_boot() const;
  // False once the process has ended, whoever has its pid now.
  [[nodiscard]] bool is_running() const;
  [[nodiscard]] bool claims(const Shared& item) const;
};

std::string format_journal(const Journal& journal);
Result<Journal> parse_journal(std::string_view text);

}  // namespace npukit::bind
