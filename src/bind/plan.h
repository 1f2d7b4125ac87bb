// From options and the environment to a plan.
#pragma once

#include "npukit/bind.h"
#include "topology/host.h"

namespace npukit::bind {

Result<topology::HostQuery> host_query(const Options& options, pid_t pid = 0);

// The plan of the one device that the process drives, within that process's cpuset. A device that
// gets no CPUs is an error.
Result<Plan> plan_for_worker(pid_t pid, Options options);

}  // namespace npukit::bind
