// An agent writes this for its pool's clients, so that they need no settings of their own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/core/cluster_records.h"
#include "store/core/transport/security.h"
#include "store/tiers/pool/index/control_block.h"

namespace npukit::store {

struct AgentConfig {
  std::string name;
  std::string address;
  Security security;
  bool ucx = false;
  std::uint32_t streams = 1;
  std::uint64_t lookup_timeout_ms = 0;
  std::string disk_folder;  // It is the pool's latest, and stays when the agent goes.

  std::string directory_url;  // It has no password, and is empty without a cluster.
  std::string cluster_name;
  std::string problem;
  ErrorCode problem_code = ErrorCode::Unreachable;
  // Each is empty, or says why some keys are misses although the directory is up.
  std::string shard_problem;
  std::string full_problem;
  DirectoryServer directory;
  ShardMap shards;
  Incarnation incarnation = 0;  // It is this host's.
  std::vector<HostRecord> others;
  WallTime misses_a_host_until = 0;  // One has left lately, and none has taken its place.
  std::string absent_hosts;          // These are their names, for people to read.
};

// Only the agent calls it, on one thread at a time. It wipes the last config's secrets.
Status write_agent_config(ControlBlock& control, AgentConfig config);

// Returns nothing if the config of that version is no longer there, or not yet whole.
std::optional<AgentConfig> read_agent_config(const ControlBlock& control, std::uint64_t version);

}  // namespace npukit::store
