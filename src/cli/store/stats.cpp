#include "base/size.h"
#include "cli/store/cluster_report.h"
#include "cli/store/commands.h"
#include "cli/store/namespace_report.h"

namespace npukit::cli {
namespace {

struct StatsArguments {
  std::string pool;
  NamespaceName space;
};

Json to_json(const std::string& pool, const PoolStats& stats, const AgentStatus& agent,
             const Traffic& traffic) {
  Json arenas = Json::array();
  for (const ArenaStats& arena : stats.arenas) {
    arenas.push_back({{"capacity_bytes", arena.capacity_bytes},
                      {"free_bytes", arena.free_bytes},
                      {"numa_node", arena.numa_node},
                      {"reserved_huge_pages", arena.reserved_huge_pages}});
  }
  Json report = {{"pool", pool},
                 {"objects", stats.objects},
                 {"used_bytes", stats.used_bytes},
                 {"capacity_bytes", stats.capacity_bytes},
                 {"free_bytes", stats.free_bytes},
                 {"index_bytes", stats.index_bytes},
                 {"max_objects", stats.max_objects},
                 {"clients", stats.clients},
                 {"pinned_objects", stats.pinned_objects},
                 {"puts", stats.puts},
                 {"hits", stats.hits},
                 {"misses", stats.misses},
                 {"lookup_keys", stats.lookup_keys},
                 {"lookup_hits", stats.lookup_hits},
                 {"evictions", stats.evictions},
                 {"recoveries", stats.recoveries},
                 {"kept", stats.kept},
                 {"arenas", arenas}};
  if (has_other_tiers(agent)) {
    report["hits_by_tier"] = {{"memory", traffic.memory_hits.values},
                              {"disk", traffic.disk_hits.values},
                              {"remote", traffic.remote_hits.values}};
  }
  add_agent_fields(report, agent);
  return report;
}

std::string describe_look_ups(std::uint64_t keys, std::uint64_t hits) {
  return fmt::format("{}, {} found", counted(keys, "key"), hits);
}

std::string describe_reads(const PoolStats& stats, const AgentStatus& agent,
                           const Traffic& traffic) {
  // The pool's own count leaves out remote hits, and takes a value restored from disk for its own.
  std::string text = has_other_tiers(agent)
                         ? counted(traffic.memory_hits.values, "hit") + " in memory"
                         : counted(stats.hits, "hit");
  if (has_disk(agent)) text += fmt::format(", {} on disk", traffic.disk_hits.values);
  if (has_cluster(agent)) text += fmt::format(", {} on other hosts", traffic.remote_hits.values);
  return fmt::format("{}, {} {}", text, stats.misses, stats.misses == 1 ? "miss" : "misses");
}

void print(const std::string& pool, const PoolStats& stats, const AgentStatus& agent,
           const Traffic& traffic) {
  Table rows = {{"Pool", pool + (stats.kept ? " (kept)" : " (goes with its last client)")},
                {"Clients", std::to_string(stats.clients)},
                {"Objects", fmt::format("{} ({} pinned)", stats.objects, stats.pinned_objects)},
                {"Used", fmt::format("{} of {}", format_size(stats.used_bytes),
                                     format_size(stats.capacity_bytes))},
                {"Index", format_size(stats.index_bytes)},
                {"Look-ups", describe_look_ups(stats.lookup_keys, stats.lookup_hits)},
                {"Reads", describe_reads(stats, agent, traffic)},
                {"Writes", fmt::format("{}, {}", counted(stats.puts, "put"),
                                       counted(stats.evictions, "eviction"))},
                {"Recoveries", std::to_string(stats.recoveries)}};
  for (const ArenaStats& arena : stats.arenas) {
    rows.push_back(
        {"Arena", fmt::format("{} on NUMA node {}, {} free{}", format_size(arena.capacity_bytes),
                              arena.numa_node, format_size(arena.free_bytes),
                              arena.reserved_huge_pages ? ", reserved huge pages" : "")});
  }
  add_agent_rows(rows, agent);
  print_table(rows);
}

Result<ExitStatus> show_namespace(Store& store, bool json) {
  NPUKIT_ASSIGN(const NamespaceStats space, store.namespace_stats());
  if (json) {
    Json report = {{"pool", store.pool_name()}, {"namespace", space.name}};
    report.update(namespace_json(space));
    report.erase("name");
    print_json(report);
    return ExitStatus::Done;
  }
  print_table(
      {{"Pool", store.pool_name()},
       {"Namespace", fmt::format("{}, with {}", space.name, describe_limits(space))},
       {"Memory", fmt::format("{}, {}, {} retained", counted(space.objects, "object"),
                              format_size(space.used_bytes), format_size(space.retained_bytes))},
       {"Disk", fmt::format("{}, {}", counted(space.disk_objects, "object"),
                            format_size(space.disk_used_bytes))},
       {"Look-ups", describe_look_ups(space.lookup_keys, space.lookup_hits)},
       {"Hit rate", HitRate::of(space).text()},
       {"Evictions", std::to_string(space.evictions)}});
  return ExitStatus::Done;
}

Result<ExitStatus> run_stats(const StatsArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  if (arguments.space) return show_namespace(store, json);
  NPUKIT_ASSIGN(PoolStats stats, store.stats());
  --stats.clients;  // This command.
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  const std::string& pool = store.pool_name();
  // Asking for the traffic makes every client count it, which an agent has done already.
  NPUKIT_ASSIGN(const Traffic traffic, has_other_tiers(agent) ? store.traffic() : Traffic{});
  json ? print_json(to_json(pool, stats, agent, traffic)) : print(pool, stats, agent, traffic);
  return ExitStatus::Done;
}

}  // namespace

void add_stats(Command store) {
  const auto arguments = std::make_shared<StatsArguments>();
  on_namespace(store.command("stats", "Show what a pool holds and how it is used",
                             "npukit store stats --json"),
               *arguments,
               "Show this namespace instead of the whole pool (default: $NPUKIT_NAMESPACE)")
      .runs(with(arguments, run_stats));
}

}  // namespace npukit::cli
