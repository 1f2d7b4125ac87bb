#include "store/agent/status.h"

#include <unistd.h>

#include <bit>

#include "store/agent/readiness.h"

namespace npukit {

const char* to_string(DirectoryState state) {
  constexpr std::array kNames = {"none", "waiting", "up", "down"};
  return kNames.at(static_cast<std::size_t>(state));
}

const char* to_string(DiskState state) {
  constexpr std::array kNames = {"none", "ok", "recovered", "failing", "missing"};
  // The number comes from the pool, which a later release's agent may have written.
  const auto index = static_cast<std::size_t>(state);
  return index < kNames.size() ? kNames[index] : "failing";
}

namespace store {
namespace {

using StatWords = std::array<std::uint64_t, sizeof(AgentStats) / sizeof(std::uint64_t)>;

AgentStats read_stats(const ControlBlock& control) {
  StatWords words;
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = control.agent_stats[i].load();
  return std::bit_cast<AgentStats>(words);
}

HostInfo info_of(const HostRecord& record) {
  const HostUsage& usage = record.usage;
  return {.rank = record.rank,
          .name = record.name,
          .address = record.address,
          .objects = usage.objects,
          .used_bytes = usage.used_bytes,
          .capacity_bytes = usage.capacity_bytes,
          .disk_objects = usage.disk_objects,
          .disk_used_bytes = usage.disk_used_bytes,
          .disk_capacity_bytes = usage.disk_capacity_bytes};
}

void add_directory_state(Cache& cache, const AgentConfig& config, AgentStatus& status) {
  const ControlBlock& control = cache.pool.control;
  if (cache.pool.clock.now() < config.misses_a_host_until)
    status.absent_hosts = config.absent_hosts;
  if (!status.running) {
    status.problem = "the pool's agent has died";
    status.problem_code = ErrorCode::Unreachable;
  }
  // This is the agent's word, whatever trouble the client that asks may have had.
  const bool is_up =
      status.running && has_heartbeat(control.directory_seen_ns, control.directory_failed_ns);
  status.directory = !control.has(ControlBlock::kJoined) ? DirectoryState::Waiting
                     : is_up                             ? DirectoryState::Up
                                                         : DirectoryState::Down;
}

}  // namespace

std::string host_name() {
  std::array<char, 64> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void write_agent_stats(ControlBlock& control, const AgentStats& stats) {
  const auto words = std::bit_cast<StatWords>(stats);
  for (std::size_t i = 0; i < words.size(); ++i) control.agent_stats[i].store(words[i]);
}

AgentStatus agent_status(Cache& cache) {
  const ControlBlock& control = cache.pool.control;
  const std::shared_ptr<const AgentConfig> current = cache.pool.agent.config();
  const AgentConfig& config = *current;
  AgentStatus status{.running = cache.pool.attachment->is_alive(control.agent.load()),
                     .directory_url = config.directory_url,
                     .problem = config.problem,
                     .problem_code = config.problem_code,
                     .name = config.name.empty() ? host_name() : config.name,
                     .address = config.address,
                     .rank = cache.pool.rank(),
                     .cluster_name = config.cluster_name,
                     .stats = read_stats(control)};
  if (!config.directory_url.empty()) add_directory_state(cache, config, status);
  status.checks = check_readiness(cache.pool, config, status);
  return status;
}

HostUsage own_usage(const Cache& cache) {
  NamespaceTable& namespaces = cache.pool.index.namespaces;
  const AgentStats stats = read_stats(cache.pool.control);
  return {.objects = namespaces.sum(&NamespaceRecord::objects),
          .used_bytes = namespaces.sum(&NamespaceRecord::value_bytes),
          .capacity_bytes = cache.pool.index.capacity(),
          .disk_objects = stats.disk_objects,
          .disk_used_bytes = stats.disk_used_bytes,
          .disk_capacity_bytes = stats.disk_capacity_bytes};
}

Result<std::vector<HostInfo>> list_hosts(Cache& cache) {
  const ControlBlock& control = cache.pool.control;
  const AgentStatus status = agent_status(cache);
  std::vector<HostInfo> hosts{info_of({.rank = status.rank,
                                       .name = status.name,
                                       .address = status.address,
                                       .usage = own_usage(cache)})};
  hosts.front().local = true;
  if (!control.has(ControlBlock::kJoined)) return hosts;

  NPUKIT_ASSIGN(const auto records, cache.cluster.hosts());
  const std::shared_ptr<const ClusterView> view = cache.cluster.view();
  for (const HostRecord& record : records) {
    if (record.pool_id == cache.pool.attachment->pool_id()) continue;
    hosts.push_back(info_of(record));
    const auto known = view->by_incarnation.find(record.incarnation);
    hosts.back().reachable = known == view->by_incarnation.end() || !known->second->is_down();
  }
  std::ranges::sort(hosts, {}, &HostInfo::rank);
  return hosts;
}

}  // namespace store
}  // namespace npukit
