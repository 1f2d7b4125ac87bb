// The agent and the hosts, as `stats`, `hosts` and `top` show them.
#pragma once

#include <string>
#include <vector>

#include "cli/output.h"
#include "npukit/cluster.h"

namespace npukit::cli {

// Adds "agent", "cluster" and "disk", each only if the pool has one.
void add_agent_fields(Json& report, const AgentStatus& agent);
void add_agent_rows(Table& rows, const AgentStatus& agent);

Json hosts_json(const std::vector<HostInfo>& hosts);
// With a heading.
Table host_rows(const std::vector<HostInfo>& hosts);

}  // namespace npukit::cli
