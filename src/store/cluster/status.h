// What a client can see of its pool's agent, and of the cluster.
#pragma once

#include "store/session.h"

namespace npukit::store {

// At most 63 bytes.
std::string host_name();

AgentStatus agent_status(Session& session);
// The agent's side of it.
void post_stats(Board& board, const AgentStats& stats);

HostFigures own_figures(const Session& session);
Result<std::vector<HostInfo>> list_hosts(Session& session);

}  // namespace npukit::store
