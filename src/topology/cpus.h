// Discovery of nodes, cores and allowed CPUs.
#pragma once

#include "topology/host.h"

namespace npukit::topology {

// Fills in machine, nodes, allowed, cores and threads_per_core.
//
// On the live host the cpuset is what is allowed. The process's own mask is not: OMP_PROC_BIND or
// an earlier binding narrows it, and workers with different masks would make plans that overlap.
Status find_cpus(const HostQuery& query, Host& host);

// What the process's cgroup allows, v1 or v2. Empty if that cannot be read.
CpuSet cpuset_of(std::string_view process, const std::string& root = {});

std::string siblings_file(int cpu, const std::string& root);

}  // namespace npukit::topology
