// `store prefetch` and `store evict`, which move values between memory and disk.
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/store/key_tally.h"

namespace npukit::cli {
namespace {

struct TiersArguments {
  std::vector<Status> (Store::*move)(std::span<const std::string_view>) = nullptr;
  const char* place = "";
  std::string pool;
  NamespaceName space;
  std::vector<std::string> keys;
  bool all = false;
};

Status move_keys(Store& store, const TiersArguments& arguments,
                 const std::vector<std::string>& keys, KeyTally& tally) {
  const std::vector<std::string_view> views(keys.begin(), keys.end());
  const std::vector<Status> results = (store.*arguments.move)(views);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    // With --all, a key that has gone since it was listed is no fault.
    if (arguments.all && !results[i] && results[i].error().code == ErrorCode::NotFound) continue;
    NPUKIT_TRY(tally.add(store, keys[i], results[i]));
  }
  return {};
}

Status move_namespace(Store& store, const TiersArguments& arguments, KeyTally& tally) {
  for (std::uint64_t cursor = 0;;) {
    NPUKIT_ASSIGN(const auto keys, store.scan_keys(cursor));
    if (keys.empty()) return {};
    NPUKIT_TRY(move_keys(store, arguments, keys, tally));
  }
}

Status move_all(Store& store, const TiersArguments& arguments, KeyTally& tally) {
  if (arguments.space) return move_namespace(store, arguments, tally);
  NPUKIT_ASSIGN(const auto spaces, store.namespaces());
  for (const NamespaceStats& space : spaces) {
    // A namespace whose name has yet to arrive from another host cannot be opened.
    if (!parse_namespace(space.name)) continue;
    NPUKIT_ASSIGN(Store named, store.in_namespace(space.name));
    NPUKIT_TRY(move_namespace(named, arguments, tally));
  }
  return {};
}

Result<ExitStatus> run_tiers(const TiersArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  KeyTally tally;
  NPUKIT_TRY(arguments.all ? move_all(store, arguments, tally)
                           : move_keys(store, arguments, arguments.keys, tally));
  json ? print_json({{"moved", tally.done}, {"missing", tally.missing}})
       : fmt::print("{} {} {}.\n", tally.done, tally.done == 1 ? "key is" : "keys are",
                    arguments.place);
  return tally.exit_status();
}

}  // namespace

void add_prefetch(Command store) {
  const auto arguments =
      std::make_shared<TiersArguments>(TiersArguments{&Store::prefetch, "in memory"});
  on_namespace(store.command("prefetch", "Bring values from disk into memory",
                             "npukit store prefetch block-0 block-1"),
               *arguments)
      .parsed("KEY...", keys_into(arguments->keys), "The keys to bring back", Need::Required)
      .runs(with(arguments, run_tiers));
}

void add_evict(Command store) {
  const auto arguments = std::make_shared<TiersArguments>(TiersArguments{&Store::evict, "on disk"});
  on_namespace(store.command("evict", "Move values from memory to disk",
                             "npukit store evict block-0 block-1"),
               *arguments)
      .parsed("KEY...", keys_into(arguments->keys), "The keys to move")
      .flag("--all", arguments->all, "Move every key in this host's memory, or in one namespace")
      .either("KEY", "--all")
      .runs(with(arguments, run_tiers));
}

}  // namespace npukit::cli
