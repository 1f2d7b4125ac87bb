#include "cli/store/commands.h"

#include "cli/messages.h"
#include "cli/parts.h"
#include "store/core/key.h"

namespace npukit::cli {
namespace {

constexpr const char* kPoolHelp = "The pool (default: $NPUKIT_POOL, else your own)";

}  // namespace

void declare_store(Command program) {
  const Command store =
      program.command("store", "Make, inspect and measure pools of the KV-cache store",
                      "npukit store create --size 28G\nnpukit store top");
  for (const auto add :
       {add_create, add_resize, add_destroy, add_list, add_stats, add_top, add_hosts, add_keys,
        add_put, add_get, add_remove, add_prefetch, add_evict, add_check, add_bench, add_replay}) {
    add(store);
  }
}

Command on_pool(Command command, std::string& pool) {
  const auto read = [&pool](const std::string& name) -> Status {
    NPUKIT_TRY(resolve_pool_name(name));
    pool = name;
    return {};
  };
  return command.parsed("--pool NAME", read, kPoolHelp).blames_arguments();
}

Command on_pool_for_removal(Command command, std::string& pool) {
  const auto read = into(pool, resolve_pool_name_for_removal);
  const auto default_is_meant = [&pool]() -> Status {
    if (pool.empty()) NPUKIT_TRY(resolve_pool_name_for_removal(std::nullopt));
    return {};
  };
  return command.parsed("--pool NAME", read, kPoolHelp).rule(default_is_meant).blames_arguments();
}

Result<std::string> parse_key(const std::string& text) {
  if (!store::is_valid_key(text)) return store::invalid_key(text);
  return text;
}

Command::Reader keys_into(std::vector<std::string>& keys) {
  return [&keys](const std::string& text) { return into(keys.emplace_back(), parse_key)(text); };
}

Result<Store> join(const std::string& pool) {
  auto store = Store::open({.pool = pool, .create = false, .lend = 0});
  if (!store && store.error().code == ErrorCode::NotFound) {
    store.error().message += " (see `npukit store list` and `npukit store create`)";
  }
  return store;
}

Error missing_key(const Store& store, std::string_view key) {
  return {ErrorCode::NotFound,
          fmt::format("pool '{}' has no key '{}'", store.pool_name(), printable(key))};
}

}  // namespace npukit::cli
