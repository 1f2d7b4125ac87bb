// Sets of CPUs, and the kernel's list form of them.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <string_view>

#include "npukit/error.h"

namespace npukit {

using CpuSet = std::set<int>;

// One more than the highest CPU number that Linux can be built for.
inline constexpr int kMaxCpus = 8192;

// Reads "0-3,8,10-11". sysfs lists NUMA nodes the same way.
Result<CpuSet> parse_cpu_list(std::string_view text);

std::string format_cpu_list(const CpuSet& cpus);

// The form of smp_affinity: groups of 8 hex digits, highest first. CPU 33 is "00000002,00000000".
Result<CpuSet> parse_cpu_mask(std::string_view text);
std::string format_cpu_mask(const CpuSet& cpus);

CpuSet intersection(const CpuSet& first, const CpuSet& second);
CpuSet difference(const CpuSet& first, const CpuSet& second);

// `thread` is a kernel thread id, or 0 for the caller. NotFound if the thread has ended.
Result<CpuSet> cpus_of_thread(pid_t thread);
Status bind_thread(pid_t thread, const CpuSet& cpus);

// The CPUs that the process's main thread may run on.
CpuSet allowed_cpus();

Status bind_this_thread(const CpuSet& cpus);

}  // namespace npukit
