#include <unistd.h>

#include <iostream>

#include "base/text.h"
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/store/key_tally.h"
#include "store/access.h"
#include "store/cache/cache.h"

namespace npukit::cli {
namespace {

struct RemoveArguments {
  std::string pool;
  NamespaceName space;
  std::vector<std::string> keys;
  bool all = false;
  bool local = false;
  bool force = false;
};

// Each host's copy counts. Most values in memory are on its disk too.
Result<std::uint64_t> count_values(Store& store, bool local) {
  NPUKIT_ASSIGN(const PoolStats stats, store.stats());
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  std::uint64_t count = std::max(stats.objects, agent.stats.disk_objects);
  if (local) return count;
  for (const HostInfo& host : store.hosts().value_or(std::vector<HostInfo>())) {
    if (!host.local) count += std::max(host.objects, host.disk_objects);
  }
  return count;
}

// The hosts that clearing the cluster would empty besides this one, in words. Empty if none.
Result<std::string> describe_other_hosts(Store& store) {
  NPUKIT_ASSIGN(const store::Cache* cache, store::Access::cache(store));
  const store::ControlBlock& control = cache->pool.control;
  if (!control.has(store::ControlBlock::kJoined | store::ControlBlock::kPeers)) return "";
  const auto hosts = store.hosts();
  if (hosts && hosts->size() > 1) return counted(hosts->size() - 1, "other host");
  const bool may_have_others =
      !hosts || control.has(store::ControlBlock::kPeers | store::ControlBlock::kEverHadPeers);
  return may_have_others ? "any host of its cluster that is away now" : "";
}

Status confirm_clearing(const Store& store, const NamespaceName& space,
                        const std::string& other_hosts) {
  const std::string effect =
      fmt::format("--all empties {} in pool '{}' and on {}",
                  space ? fmt::format("namespace '{}'", *space) : "every namespace",
                  store.pool_name(), other_hosts);
  if (isatty(STDIN_FILENO) != 0) {
    fmt::print(stderr, "{}. Go on? [y/N] ", effect);
    std::string answer;
    std::getline(std::cin, answer);
    answer = lower_case(trim(answer));
    if (answer == "y" || answer == "yes") return {};
    return fail(ErrorCode::PermissionDenied, "nothing was removed");
  }
  return fail(ErrorCode::InvalidArgument,
              "{}: pass --force to do so, or --local to empty this host only", effect);
}

void print_removed(const KeyTally& tally, bool json) {
  json ? print_json({{"removed", tally.done}, {"missing", tally.missing}})
       : fmt::print("Removed {}.\n", counted(tally.done, "key"));
}

Status remove_all(Store& store, const RemoveArguments& arguments, bool json) {
  bool local = arguments.local;
  if (!local && !arguments.force) {
    NPUKIT_ASSIGN(const std::string other_hosts, describe_other_hosts(store));
    // With no host in sight, nobody is asked, so none that is out of sight may be emptied either.
    local = other_hosts.empty();
    if (!local) NPUKIT_TRY(confirm_clearing(store, arguments.space, other_hosts));
  }
  if (arguments.space) return clear_namespace(store, local, json);
  NPUKIT_ASSIGN(const std::uint64_t count, count_values(store, local));
  NPUKIT_TRY(local ? store.clear_local() : store.clear());
  print_removed({.done = count}, json);
  return {};
}

Result<ExitStatus> run_remove(const RemoveArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  if (arguments.all) {
    NPUKIT_TRY(remove_all(store, arguments, json));
    return ExitStatus::Done;
  }
  KeyTally tally;
  for (const std::string& key : arguments.keys)
    NPUKIT_TRY(tally.add(store, key, store.remove(key)));
  print_removed(tally, json);
  return tally.exit_status();
}

}  // namespace

void add_remove(Command store) {
  const auto arguments = std::make_shared<RemoveArguments>();
  const Command command =
      store.command("remove", "Remove keys",
                    "npukit store remove block-0 block-1\nnpukit store remove --all --local");
  in_namespace(on_pool_for_removal(command, arguments->pool), arguments->space,
               "The namespace (default: $NPUKIT_NAMESPACE, else default, or with --all every one)")
      .parsed("KEY...", keys_into(arguments->keys), "The keys to remove")
      .flag("--all", arguments->all, "Remove every key, also from its disk and its cluster")
      .flag("--local", arguments->local, "With --all: empty only this host's pool and disk")
      .flag("--force", arguments->force, "With --all: empty other hosts too, without asking")
      .either("KEY", "--all")
      .not_both("KEY", "--local")
      .runs(with(arguments, run_remove));
}

}  // namespace npukit::cli
