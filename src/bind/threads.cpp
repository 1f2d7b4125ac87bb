#include "bind/threads.h"

#include <algorithm>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/text.h"
#include "topology/files.h"

namespace npukit::bind {
namespace {

using topology::numbers_in;

constexpr std::size_t kNameLength = 15;  // The kernel keeps no more of a thread's name.
constexpr int kMaxPasses = 32;

std::string task_file(pid_t pid, pid_t thread, const char* name) {
  return read_file(fmt::format("/proc/{}/task/{}/{}", pid, thread, name)).value_or("");
}

std::vector<pid_t> thread_ids(pid_t pid) { return numbers_in(fmt::format("/proc/{}/task", pid)); }

bool is_named(pid_t pid, pid_t thread, std::string_view name) {
  return trim(task_file(pid, thread, "comm")).substr(0, kNameLength) == name.substr(0, kNameLength);
}

}  // namespace

std::optional<Thread> find_thread(pid_t id) {
  // ID (NAME) STATE ..., where the name may hold anything, and the start time is field 22.
  const std::string stat = task_file(id, id, "stat");
  const auto open = stat.find('(');
  const auto close = stat.rfind(')');
  if (open == std::string::npos || close == std::string::npos) return std::nullopt;
  const auto fields = split(std::string_view(stat).substr(close + 1), ' ');
  auto cpus = cpus_of_thread(id);
  if (fields.size() < 20 || !cpus) return std::nullopt;
  // A main thread that ended before the others still stands for its process.
  if (fields[0] == "X" || (fields[0] == "Z" && fields[17] == "1")) return std::nullopt;
  return Thread{id, parse_integer<std::uint64_t>(fields[19]).value_or(0),
                stat.substr(open + 1, close - open - 1), std::move(*cpus)};
}

Result<Thread> find_process(pid_t pid) {
  auto main = pid > 0 ? find_thread(pid) : std::nullopt;
  if (!main) {
    return fail(ErrorCode::NotFound,
                "there is no running process {}; inside a container, use the container's own pids",
                pid);
  }
  const std::string status = task_file(pid, pid, "status");
  const auto owner = parse_integer<pid_t>(field_of(status, "Tgid:").value_or("")).value_or(pid);
  if (owner != pid) {
    return fail(ErrorCode::InvalidArgument, "{} is a thread; use the pid of its process, {}", pid,
                owner);
  }
  return std::move(*main);
}

std::vector<Thread> threads_of(pid_t pid) {
  std::vector<Thread> threads;
  for (const pid_t id : thread_ids(pid)) {
    if (auto thread = find_thread(id)) threads.push_back(std::move(*thread));
  }
  return threads;
}

std::vector<pid_t> descendants_of(pid_t pid) {
  std::vector<pid_t> family = {pid};
  for (std::size_t next = 0; next < family.size(); ++next) {
    const pid_t parent = family[next];
    for (const pid_t thread : thread_ids(parent)) {
      const std::string children = task_file(parent, thread, "children");
      for (const std::string_view word : split(children, ' ')) {
        const auto child = parse_integer<pid_t>(word);
        if (child && std::ranges::count(family, *child) == 0) family.push_back(*child);
      }
    }
  }
  family.erase(family.begin());
  return family;
}

std::vector<pid_t> processes_named(std::string_view name) {
  std::vector<pid_t> pids = numbers_in("/proc");
  std::erase_if(pids, [&](pid_t pid) { return !is_named(pid, pid, name) || !find_thread(pid); });
  return pids;
}

std::vector<Thread> threads_named(std::string_view name) {
  std::vector<Thread> threads;
  for (const pid_t pid : numbers_in("/proc")) {
    for (const pid_t id : thread_ids(pid)) {
      auto thread = is_named(pid, id, name) ? find_thread(id) : std::nullopt;
      if (thread) threads.push_back(std::move(*thread));
    }
  }
  return threads;
}

Role role_of(const Thread& thread, const DevicePlan& plan) {
  if (plan.acl_cpu && thread.name == "acl_thread") return {"acl", {*plan.acl_cpu}};
  if (plan.release_cpu && thread.name == "release_thread") return {"release", {*plan.release_cpu}};
  return {"main", plan.main};
}

Status settle_threads(pid_t pid, const std::function<std::optional<Role>(const Thread&)>& wanted,
                      std::vector<Change>& changes) {
  std::set<std::pair<pid_t, std::string>> done;
  bool changed = true;
  for (int pass = 0; changed && pass < kMaxPasses; ++pass) {
    changed = false;
    for (const pid_t id : thread_ids(pid)) {
      const auto found = find_thread(id);
      changed |= !found;  // It has ended since the listing, and may have started another first.
      if (!found) continue;
      const Thread& thread = *found;
      if (!done.emplace(thread.id, thread.name).second) continue;
      const auto role = wanted(thread);
      if (!role || role->cpus == thread.cpus) continue;
      const Status bound = bind_thread(thread.id, role->cpus);
      if (!bound && bound.error().code != ErrorCode::NotFound) {
        return fail(bound.error().code, "thread {} of process {}, CPUs {}: {}; {}", thread.id, pid,
                    format_cpu_list(role->cpus), bound.error().message,
                    bound.error().code == ErrorCode::PermissionDenied
                        ? "run as the process's user, or with CAP_SYS_NICE"
                        : "those CPUs must be online and in the process's cpuset");
      }
      // The kernel leaves out CPUs that are not in the cpuset.
      const Cpus after = cpus_of_thread(thread.id).value_or(role->cpus);
      if (after == thread.cpus) continue;
      changed = true;  // Even one that has just ended may have started another.
      if (bound) changes.push_back({role->name, thread.id, thread.name, thread.cpus, after});
    }
  }
  return {};
}

}  // namespace npukit::bind
