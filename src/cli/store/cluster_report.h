// The agent and the hosts, as `stats`, `hosts` and `top` show them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/output.h"
#include "npukit/cluster.h"

namespace npukit::cli {

bool has_cluster(const AgentStatus& agent);
bool has_disk(const AgentStatus& agent);
bool has_other_tiers(const AgentStatus& agent);

// Adds "agent", "not_ready", "cluster" and "disk", each only if the pool has one.
void add_agent_fields(Json& report, const AgentStatus& agent);
void add_agent_rows(Table& rows, const AgentStatus& agent);

// By rank, the states of hosts that were asked and are not simply up.
using HostStates = std::map<std::uint32_t, const char*>;

Json hosts_json(const std::vector<HostInfo>& hosts, const HostStates& states = {});
// With a heading.
Table host_rows(const std::vector<HostInfo>& hosts, const HostStates& states = {});

}  // namespace npukit::cli
