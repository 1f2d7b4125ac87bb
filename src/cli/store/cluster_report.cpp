#include "cli/store/cluster_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/size.h"

namespace npukit::cli {
namespace {

std::string use_of(std::uint64_t used, std::uint64_t capacity) {
  return capacity == 0 ? "-" : fmt::format("{} of {}", format_size(used), format_size(capacity));
}

const char* state_of(const HostInfo& host, const HostStates& states) {
  const auto found = states.find(host.rank);
  if (found != states.end()) return found->second;
  return host.reachable ? "up" : "unreachable";
}

std::string problem_of(const ReadinessCheck& check) {
  return check.detail.empty() ? check.problem : fmt::format("{}: {}", check.problem, check.detail);
}

}  // namespace

bool has_cluster(const AgentStatus& agent) { return agent.directory != DirectoryState::None; }
bool has_disk(const AgentStatus& agent) { return agent.stats.disk_capacity_bytes != 0; }
bool has_other_tiers(const AgentStatus& agent) { return has_disk(agent) || has_cluster(agent); }

void add_agent_fields(Json& report, const AgentStatus& agent) {
  const AgentStats& stats = agent.stats;
  if (agent.running || has_other_tiers(agent)) {
    report["agent"] = {{"running", agent.running}, {"name", agent.name}};
  }
  for (const ReadinessCheck& check : agent.checks) {
    if (check.fails)
      report["not_ready"].push_back(
          {{"cause", check.cause}, {"problem", problem_of(check)}, {"remedy", check.remedy}});
  }
  if (has_cluster(agent)) {
    report["cluster"] = {{"directory", to_string(agent.directory)},
                         {"directory_url", agent.directory_url},
                         {"problem", agent.problem},
                         {"rank", agent.rank},
                         {"address", agent.address},
                         {"name", agent.cluster_name},
                         {"peers", stats.peers},
                         {"connections", stats.connections},
                         {"refused_connections", stats.refused_connections},
                         {"sent_bytes", stats.sent_bytes},
                         {"received_bytes", stats.received_bytes},
                         {"listed_keys", stats.listed_keys},
                         {"pending_listings", stats.pending_listings},
                         {"republications", stats.republications}};
  }
  if (has_disk(agent)) {
    report["disk"] = {{"objects", stats.disk_objects},
                      {"used_bytes", stats.disk_used_bytes},
                      {"capacity_bytes", stats.disk_capacity_bytes},
                      {"queued", stats.disk_queued},
                      {"writes", stats.disk_writes},
                      {"written_bytes", stats.disk_written_bytes},
                      {"reads", stats.disk_reads},
                      {"read_bytes", stats.disk_read_bytes},
                      {"missed", stats.disk_missed},
                      {"damaged", stats.disk_damaged},
                      {"write_errors", stats.disk_write_errors},
                      {"losses", stats.disk_losses},
                      {"state", to_string(stats.disk_state)}};
  }
}

void add_agent_rows(Table& rows, const AgentStatus& agent) {
  const AgentStats& stats = agent.stats;
  if (agent.running || has_other_tiers(agent)) {
    rows.push_back({"Agent", printable(agent.name) + (agent.running ? "" : " (it has died)")});
  }
  if (has_cluster(agent)) {
    const bool is_explained = agent.directory != DirectoryState::Up && !agent.problem.empty();
    const bool is_partial = std::ranges::any_of(agent.checks, [](const ReadinessCheck& check) {
      return check.fails && (check.cause == "shard" || check.cause == "directory_full");
    });
    rows.push_back(
        {"Directory", printable(fmt::format(
                          "{} is {}{}{}", agent.directory_url, is_partial ? "only partly " : "",
                          to_string(agent.directory), is_explained ? ": " + agent.problem : ""))});
  }
  if (has_cluster(agent) && agent.directory != DirectoryState::Waiting) {
    rows.push_back(
        {"Cluster",
         fmt::format("rank {} of {} at {}, {}, {} listed{}", agent.rank,
                     printable(agent.cluster_name), printable(agent.address),
                     counted(stats.peers, "other host"), counted(stats.listed_keys, "key"),
                     stats.pending_listings == 0
                         ? ""
                         : ", " + counted(stats.pending_listings, "change") + " to publish")});
  }
  if (has_disk(agent)) {
    rows.push_back({"Disk", fmt::format("{}, {}, {} queued, {} missed, {} damaged, {}",
                                        use_of(stats.disk_used_bytes, stats.disk_capacity_bytes),
                                        counted(stats.disk_objects, "object"), stats.disk_queued,
                                        stats.disk_missed, stats.disk_damaged,
                                        counted(stats.disk_write_errors, "write error"))});
  }
  for (const ReadinessCheck& check : agent.checks) {
    if (!check.fails) continue;
    const std::string problem = check.detail == agent.problem ? check.problem : problem_of(check);
    rows.push_back(
        {"Not ready", printable(problem) + (check.remedy.empty() ? "" : ". " + check.remedy)});
  }
}

Json hosts_json(const std::vector<HostInfo>& hosts, const HostStates& states) {
  Json list = Json::array();
  for (const HostInfo& host : hosts) {
    list.push_back({{"rank", host.rank},
                    {"name", host.name},
                    {"address", host.address},
                    {"local", host.local},
                    {"reachable", host.reachable},
                    {"state", state_of(host, states)},
                    {"objects", host.objects},
                    {"used_bytes", host.used_bytes},
                    {"capacity_bytes", host.capacity_bytes},
                    {"disk_objects", host.disk_objects},
                    {"disk_used_bytes", host.disk_used_bytes},
                    {"disk_capacity_bytes", host.disk_capacity_bytes}});
  }
  return list;
}

Table host_rows(const std::vector<HostInfo>& hosts, const HostStates& states) {
  Table rows = {{"Rank", "Name", "Address", "State", "Objects", "Memory", "Disk"}};
  for (const HostInfo& host : hosts) {
    rows.push_back({std::to_string(host.rank), printable(host.name),
                    host.address.empty() ? "-" : printable(host.address),
                    host.local ? "this host" : state_of(host, states), std::to_string(host.objects),
                    use_of(host.used_bytes, host.capacity_bytes),
                    use_of(host.disk_used_bytes, host.disk_capacity_bytes)});
  }
  return rows;
}

}  // namespace npukit::cli
