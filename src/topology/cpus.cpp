#include "topology/cpus.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "base/thread.h"
#include "topology/cgroup.h"
#include "topology/files.h"

namespace npukit::topology {
namespace {

// The kernel cuts any mask down to the cpuset, so a spare thread can learn it without cgroup files.
CpuSet probe_cpuset() {
  CpuSet cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) cpus.insert(cpus.end(), cpu);
  start_thread("npukit-cpuset", [&](const std::stop_token&) {
    cpus = bind_this_thread(cpus) ? cpus_of_thread(0).value_or(CpuSet{}) : allowed_cpus();
  }).join();
  return cpus;
}

CpuSet live_allowed(const HostQuery& query, std::vector<std::string>& warnings) {
  CpuSet cpus = query.pid == 0 ? CpuSet{} : cpuset_of(std::to_string(query.pid));
  if (cpus.empty()) cpus = probe_cpuset();
  // isolcpus= keeps CPUs out of every default mask, though not out of the cpuset.
  const CpuSet ordinary = difference(cpus, read_list("/sys/devices/system/cpu/isolated"));
  if (query.within.empty() && !ordinary.empty()) cpus = ordinary;

  const CpuSet mask = allowed_cpus();
  if (query.pid == 0 && query.within.empty() && !difference(cpus, mask).empty()) {
    warnings.push_back(fmt::format(
        "this process is confined to CPUs {} (by taskset, OMP_PROC_BIND or an earlier binding), "
        "but the plan uses its whole cpuset, {}; NPUKIT_BIND_CPUS sets a narrower list",
        format_cpu_list(mask), format_cpu_list(cpus)));
  }
  return cpus;
}

Result<CpuSet> list_in(std::string_view text, const std::string& path) {
  auto cpus = parse_cpu_list(text);
  if (!cpus) return fail(ErrorCode::Corrupt, "cannot read {}: {}", path, cpus.error().message);
  return cpus;
}

Result<CpuSet> captured_allowed(const std::string& root) {
  const std::string path = root + "/proc/self/status";
  const auto status = read_text(path);
  if (!status) {
    return fail(status.error().code, "{}; is {} a capture from `npukit bind capture`?",
                status.error().message, root);
  }
  const auto list = field_of(*status, "Cpus_allowed_list:");
  if (!list) return fail(ErrorCode::Corrupt, "{} has no Cpus_allowed_list line", path);
  return list_in(*list, path);
}

Status find_nodes(const std::string& root, Host& host) {
  const std::string folder = root + "/sys/devices/system/node";
  for (const int node : numbers_in(folder, "node")) {
    const std::string path = fmt::format("{}/node{}/cpulist", folder, node);
    NPUKIT_ASSIGN(host.nodes[node], list_in(read_text(path).value_or(""), path));
  }
  if (host.nodes.empty()) host.nodes[0] = host.allowed;  // A kernel without NUMA.
  return {};
}

Status find_cores(const std::string& root, Host& host) {
  std::vector<bool> unplaced(kMaxCpus);
  for (const int cpu : host.allowed) unplaced[cpu] = true;
  for (const int cpu : host.allowed) {
    if (!unplaced[cpu]) continue;
    const std::string path = siblings_file(cpu, root);
    NPUKIT_ASSIGN(CpuSet siblings, list_in(read_text(path).value_or(""), path));
    siblings.insert(cpu);
    host.threads_per_core = std::max(host.threads_per_core, static_cast<int>(siblings.size()));
    std::vector<int>& core = host.cores.emplace_back();
    for (const int sibling : siblings) {
      if (unplaced[sibling]) core.push_back(sibling);
      unplaced[sibling] = false;
    }
  }
  return {};
}

}  // namespace

Status find_cpus(const HostQuery& query, Host& host) {
  if (query.root.empty()) {
    utsname system{};
    uname(&system);
    host.machine = system.machine;
    host.allowed = live_allowed(query, host.warnings);
  } else {
    host.machine = trim(read_text(query.root + "/machine").value_or(""));
    NPUKIT_ASSIGN(host.allowed, captured_allowed(query.root));
  }
  NPUKIT_TRY(find_nodes(query.root, host));
  if (!query.within.empty()) host.allowed = intersection(host.allowed, query.within);
  return find_cores(query.root, host);
}

CpuSet cpuset_of(std::string_view process, const std::string& root) {
  for (const auto& [controller, file] :
       {std::pair{"cpuset", "/cpuset.effective_cpus"}, std::pair{"", "/cpuset.cpus.effective"}}) {
    // In v2, a cgroup without the controller has the CPUs of its nearest ancestor with it.
    const auto folders = cgroup_folders(controller, process, root);
    for (std::size_t i = folders.size(); i-- > 0;) {
      if (CpuSet cpus = read_list(folders[i] + file); !cpus.empty()) return cpus;
    }
  }
  return {};
}

std::string siblings_file(int cpu, const std::string& root) {
  return fmt::format("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu);
}

}  // namespace npukit::topology
