#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/store/key_tally.h"

namespace npukit::cli {
namespace {

struct RemoveArguments {
  std::string pool;
  std::vector<std::string> keys;
  bool all = false;
};

// Each host's copy counts. Most values in memory are on its disk too.
Result<std::uint64_t> count_values(Store& store) {
  NPUKIT_ASSIGN(const PoolStats stats, store.stats());
  const auto hosts = store.hosts();
  if (!hosts) return stats.objects;
  std::uint64_t count = 0;
  for (const HostInfo& host : *hosts) count += std::max(host.objects, host.disk_objects);
  return count;
}

Result<ExitStatus> run_remove(const RemoveArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  KeyTally tally;
  if (arguments.all) {
    NPUKIT_ASSIGN(tally.done, count_values(store));
    NPUKIT_TRY(store.clear());
  }
  for (const std::string& key : arguments.keys)
    NPUKIT_TRY(tally.add(store, key, store.remove(key)));
  json ? print_json({{"removed", tally.done}, {"missing", tally.missing}})
       : fmt::print("Removed {}.\n", counted(tally.done, "key"));
  return tally.exit_status();
}

}  // namespace

void add_remove(Command store) {
  const auto arguments = std::make_shared<RemoveArguments>();
  on_pool(store.command("remove", "Remove keys", "npukit store remove block-0 block-1"),
          arguments->pool)
      .parsed("KEY...", keys_into(arguments->keys), "The keys to remove")
      .flag("--all", arguments->all, "Remove every key, also from its disk and its cluster")
      .either("KEY", "--all")
      .runs(with(arguments, run_remove));
}

}  // namespace npukit::cli
