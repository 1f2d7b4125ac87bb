// `store namespace list`, `set` and `clear`.
#include <algorithm>

#include "base/duration.h"
#include "base/size.h"
#include "cli/store/commands.h"
#include "cli/store/namespace_report.h"

namespace npukit::cli {
namespace {

struct NamespaceArguments {
  std::string pool;
  NamespaceName space;
  NamespaceChange change;
  bool local = false;
};

Result<ExitStatus> run_namespace_list(const NamespaceArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store,
                arguments.space ? join(arguments.pool, arguments.space) : join(arguments.pool));
  NPUKIT_ASSIGN(const auto spaces, shown_namespaces(store, arguments.space));
  Json list = Json::array();
  Table rows = {{"Namespace", "Objects", "Memory", "Quota", "Retained", "Disk", "TTL", "Hit rate"}};
  for (const NamespaceStats& space : spaces) {
    list.push_back(namespace_json(space));
    rows.push_back({printable(space.name), std::to_string(space.objects),
                    format_size(space.used_bytes), size_or_dash(space.quota_bytes),
                    size_or_dash(space.retained_bytes), size_or_dash(space.disk_used_bytes),
                    space.ttl.count() == 0 ? "-" : format_duration(space.ttl),
                    HitRate::of(space).text()});
  }
  json ? print_json({{"pool", store.pool_name()}, {"namespaces", list}}) : print_table(rows);
  return ExitStatus::Done;
}

Result<ExitStatus> run_namespace_set(const NamespaceArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  const NamespaceChange& change = arguments.change;
  if (change.quota_bytes || change.ttl) NPUKIT_TRY(store.set_limits(change));
  NPUKIT_ASSIGN(const NamespaceStats space, store.namespace_stats());
  json ? print_json(namespace_json(space))
       : fmt::print("Namespace '{}' has {}.\n", space.name, describe_limits(space));
  return ExitStatus::Done;
}

Result<ExitStatus> run_namespace_clear(const NamespaceArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  NPUKIT_TRY(clear_namespace(store, arguments.local, json));
  return ExitStatus::Done;
}

Command on_named(Command command, NamespaceArguments& arguments) {
  return on_pool_for_removal(command, arguments.pool)
      .parsed("NAME", into(arguments.space, parse_namespace), "The namespace", Need::Required)
      .refuses("--namespace", "give the name alone");
}

}  // namespace

// Other hosts do not tell what each namespace holds, so the count is this host's.
Status clear_namespace(Store& store, bool local, bool json) {
  NPUKIT_ASSIGN(const NamespaceStats space, store.namespace_stats());
  NPUKIT_TRY(local ? store.clear_local() : store.clear());
  if (json) {
    // Most values in memory are on the disk too.
    print_json({{"namespace", space.name},
                {"removed", std::max(space.objects, space.disk_objects)},
                {"missing", Json::array()}});
  } else {
    fmt::print("Emptied namespace '{}'. This host had {} in memory{}.\n", space.name,
               counted(space.objects, "key"),
               space.disk_objects == 0 ? "" : fmt::format(" and {} on disk", space.disk_objects));
  }
  return {};
}

void add_namespace(Command store) {
  const auto arguments = std::make_shared<NamespaceArguments>();
  const Command group =
      store.command("namespace", "List, limit and empty a pool's namespaces",
                    "npukit store namespace list\nnpukit store namespace set team-a --quota 8G");
  on_pool(group.command("list", "List the namespaces, with their use, limits and hit rates",
                        "npukit store namespace list --json"),
          arguments->pool)
      .parsed("--namespace NAME", into(arguments->space, parse_namespace), "Only this namespace")
      .runs(with(arguments, run_namespace_list));
  on_named(group.command("set", "Set a namespace's quota and lifetime, on every host",
                         "npukit store namespace set team-a --quota 8G --ttl 12h\n"
                         "npukit store namespace set team-a --quota 0"),
           *arguments)
      .parsed("--quota SIZE", into(arguments->change.quota_bytes, parse_size),
              "The most memory that it takes on each host, or 0 for no quota")
      .parsed("--ttl TIME", into(arguments->change.ttl, parse_duration),
              "How long after its put a value expires, or 0 for never")
      .runs(with(arguments, run_namespace_set));
  on_named(group.command("clear", "Remove a namespace's keys from every tier and host",
                         "npukit store namespace clear team-a"),
           *arguments)
      .flag("--local", arguments->local, "Empty it only in this host's pool and disk")
      .runs(with(arguments, run_namespace_clear));
}

}  // namespace npukit::cli
