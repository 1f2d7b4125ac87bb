#include "cli/store/commands.h"

#include <cstdlib>

#include "base/environment.h"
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
       {add_create,   add_resize, add_destroy, add_list,   add_stats,  add_top,   add_hosts,
        add_keys,     add_put,    add_get,     add_remove, add_retain, add_why,   add_namespace,
        add_prefetch, add_evict,  add_drain,   add_check,  add_bench,  add_replay}) {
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

Command in_namespace(Command command, NamespaceName& space, const char* help) {
  const auto read_variable = [&space]() -> Status {
    // An empty variable is refused too. NOLINTNEXTLINE(concurrency-mt-unsafe)
    const char* const name = std::getenv("NPUKIT_NAMESPACE");
    if (space || name == nullptr) return {};
    NPUKIT_ASSIGN(space, read_from_variable("NPUKIT_NAMESPACE", parse_namespace(name)));
    return {};
  };
  return command.parsed("--namespace NAME", into(space, parse_namespace), help).rule(read_variable);
}

Result<std::string> parse_namespace(const std::string& name) {
  NPUKIT_TRY(check_namespace_name(name));
  return name;
}

Result<std::string> parse_key(const std::string& text) {
  if (!store::is_valid_key(text)) return store::invalid_key(text);
  return text;
}

Command::Reader keys_into(std::vector<std::string>& keys) {
  return [&keys](const std::string& text) { return into(keys.emplace_back(), parse_key)(text); };
}

Result<Store> join(const std::string& pool, const NamespaceName& space) {
  auto store = Store::open({.pool = pool, .create = false, .lend = 0, .space = space});
  if (!store && store.error().code == ErrorCode::NotFound) {
    store.error().message += " (see `npukit store list` and `npukit store create`)";
  }
  return store;
}

Error missing_key(const Store& store, std::string_view key) {
  const std::string& space = store.namespace_name();
  return {ErrorCode::NotFound,
          fmt::format("pool '{}' has no key '{}'{}", store.pool_name(), printable(key),
                      space == kDefaultNamespace ? "" : fmt::format(" in namespace '{}'", space))};
}

}  // namespace npukit::cli
