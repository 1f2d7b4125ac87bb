// Sets of CPUs, and the kernel's list form of them.
#pragma once

#include <set>
#include <string_view>

#include "npukit/error.h"

namespace npukit {

using CpuSet = std::set<int>;

// One more than the highest CPU number that Linux can be built for.
inline constexpr int kMaxCpus = 8192;

// Reads "0-3,8,10-11". sysfs lists NUMA nodes the same way.
Result<CpuSet> parse_cpu_list(std::string_view text);

// The CPUs that the process's main thread may run on.
CpuSet allowed_cpus();

Status bind_this_thread(const CpuSet& cpus);

}  // namespace npukit
