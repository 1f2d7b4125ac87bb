#include "base/size.h"
#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

Json to_json(const std::vector<PoolListing>& pools) {
  Json list = Json::array();
  for (const PoolListing& pool : pools) {
    list.push_back({{"name", pool.name},
                    {"state", to_string(pool.state)},
                    {"kept", pool.kept},
                    {"clients", pool.clients},
                    {"capacity_bytes", pool.capacity_bytes},
                    {"problem", pool.problem}});
  }
  return {{"pools", list}};
}

void print(const std::vector<PoolListing>& pools) {
  if (pools.empty()) {
    fmt::print("There are no pools.\n");
    return;
  }
  Table rows = {{"Pool", "State", "Kept", "Clients", "Capacity"}};
  for (const PoolListing& pool : pools) {
    // Only the pool's file says whether it is kept.
    const bool is_known = pool.state != PoolState::Orphaned && pool.state != PoolState::Unusable;
    rows.push_back({printable(pool.name), to_string(pool.state),
                    pool.kept  ? "yes"
                    : is_known ? "no"
                               : "-",
                    std::to_string(pool.clients), format_size(pool.capacity_bytes)});
  }
  print_table(rows);
  for (const PoolListing& pool : pools) {
    if (!pool.problem.empty()) fmt::print("\n{}\n", printable(pool.problem));
  }
}

Result<ExitStatus> run_list(bool json) {
  NPUKIT_ASSIGN(const auto pools, list_pools());
  json ? print_json(to_json(pools)) : print(pools);
  return ExitStatus::Done;
}

}  // namespace

void add_list(Command store) {
  store.command("list", "List this host's pools", "npukit store list")
      .refuses("--namespace", "it lists pools, and `npukit store namespace list` lists namespaces")
      .runs(run_list);
}

}  // namespace npukit::cli
