#include "base/size.h"
#include "cli/store/cluster_report.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct StatsArguments {
  std::string pool;
};

Json to_json(const std::string& pool, const PoolStats& stats, const AgentStatus& agent) {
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
                 {"evictions", stats.evictions},
                 {"recoveries", stats.recoveries},
                 {"kept", stats.kept},
                 {"arenas", arenas}};
  add_agent_fields(report, agent);
  return report;
}

void print(const std::string& pool, const PoolStats& stats, const AgentStatus& agent) {
  Table rows = {{"Pool", pool + (stats.kept ? " (kept)" : " (goes with its last client)")},
                {"Clients", std::to_string(stats.clients)},
                {"Objects", fmt::format("{} ({} pinned)", stats.objects, stats.pinned_objects)},
                {"Used", fmt::format("{} of {}", format_size(stats.used_bytes),
                                     format_size(stats.capacity_bytes))},
                {"Index", format_size(stats.index_bytes)},
                {"Reads", fmt::format("{}, {} {}", counted(stats.hits, "hit"), stats.misses,
                                      stats.misses == 1 ? "miss" : "misses")},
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

Result<ExitStatus> run_stats(const StatsArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(PoolStats stats, store.stats());
  --stats.clients;  // This command.
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  const std::string& pool = store.pool_name();
  json ? print_json(to_json(pool, stats, agent)) : print(pool, stats, agent);
  return ExitStatus::Done;
}

}  // namespace

void add_stats(Command store) {
  const auto arguments = std::make_shared<StatsArguments>();
  on_pool(store.command("stats", "Show what a pool holds and how it is used",
                        "npukit store stats --json"),
          arguments->pool)
      .runs(with(arguments, run_stats));
}

}  // namespace npukit::cli
