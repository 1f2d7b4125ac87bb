// `store prefetch` and `store evict`, which move values between memory and disk.
#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct TiersArguments {
  std::vector<Status> (Store::*move)(std::span<const std::string_view>) = nullptr;
  const char* place = "";
  std::string pool;
  std::vector<std::string> keys;
  bool all = false;
};

Result<ExitStatus> run_tiers(const TiersArguments& arguments, bool json) {
  if (arguments.keys.empty() && !arguments.all) {
    fmt::print(stderr, "npukit: name at least one KEY\n");
    return ExitStatus::WrongUsage;
  }
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(const auto keys, arguments.all ? store.keys() : arguments.keys);
  const std::vector<std::string_view> views(keys.begin(), keys.end());
  const std::vector<Status> results = (store.*arguments.move)(views);
  std::uint64_t moved = 0;
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (results[i]) {
      ++moved;
    } else if (results[i].error().code != ErrorCode::NotFound) {
      NPUKIT_TRY(results[i]);
    } else if (!arguments.all) {
      fmt::print(stderr, "npukit: pool '{}' has no key '{}'\n", store.pool_name(),
                 printable(keys[i]));
      missing.push_back(keys[i]);
    }
  }
  json ? print_json({{"moved", moved}, {"missing", missing}})
       : fmt::print("{} {} {}.\n", moved, moved == 1 ? "key is" : "keys are", arguments.place);
  return missing.empty() ? ExitStatus::Done : ExitStatus::Failed;
}

}  // namespace

void add_prefetch(Command store) {
  const auto arguments =
      std::make_shared<TiersArguments>(TiersArguments{&Store::prefetch, "in memory"});
  store
      .command("prefetch", "Bring values from disk into memory",
               "npukit store prefetch block-0 block-1")
      .text("--pool", arguments->pool, kPoolHelp)
      .texts("KEY", arguments->keys, "The keys to bring back")
      .runs(with(arguments, run_tiers));
}

void add_evict(Command store) {
  const auto arguments = std::make_shared<TiersArguments>(TiersArguments{&Store::evict, "on disk"});
  store.command("evict", "Move values from memory to disk", "npukit store evict block-0 block-1")
      .text("--pool", arguments->pool, kPoolHelp)
      .texts("KEY", arguments->keys, "The keys to move")
      .flag("--all", arguments->all, "Move every key in this host's memory")
      .either("KEY", "--all")
      .runs(with(arguments, run_tiers));
}

}  // namespace npukit::cli
