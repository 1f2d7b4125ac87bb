#pragma once

#include "store/cache/cache.h"

namespace npukit::store {

// It has at most 63 bytes.
std::string host_name();

AgentStatus agent_status(Cache& cache);
void write_agent_stats(ControlBlock& control, const AgentStats& stats);

HostUsage own_usage(const Cache& cache);
Result<std::vector<HostInfo>> list_hosts(Cache& cache);

}  // namespace npukit::store
