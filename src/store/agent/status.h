// What a client can see of its pool's agent, and of the cluster.
#pragma once

#include "store/cache/cache.h"

namespace npukit::store {

// At most 63 bytes.
std::string host_name();

AgentStatus agent_status(Cache& cache);
// The agent's side of it.
void write_agent_stats(ControlBlock& control, const AgentStats& stats);

HostUsage own_usage(const Cache& cache);
Result<std::vector<HostInfo>> list_hosts(Cache& cache);

}  // namespace npukit::store
