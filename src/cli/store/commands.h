// The `npukit store` commands, and what they share.
#pragma once

#include <optional>
#include <string>

#include "base/errors.h"
#include "cli/command.h"
#include "npukit/store.h"

namespace npukit::cli {

void add_bench(Command store);
void add_check(Command store);
void add_create(Command store);
void add_destroy(Command store);
void add_drain(Command store);
void add_evict(Command store);
void add_get(Command store);
void add_hosts(Command store);
void add_keys(Command store);
void add_list(Command store);
void add_namespace(Command store);
void add_prefetch(Command store);
void add_put(Command store);
void add_remove(Command store);
void add_replay(Command store);
void add_resize(Command store);
void add_retain(Command store);
void add_stats(Command store);
void add_top(Command store);
void add_why(Command store);

// Gives the command --pool. It takes no file that could be invalid, so it blames its arguments.
Command on_pool(Command command, std::string& pool);
// The same for a command that destroys or removes, which refuses an empty name.
Command on_pool_for_removal(Command command, std::string& pool);

// It is empty if neither --namespace nor $NPUKIT_NAMESPACE names one.
using NamespaceName = std::optional<std::string>;
inline constexpr const char* kNamespaceHelp =
    "The namespace (default: $NPUKIT_NAMESPACE, else default)";
// Gives the command --namespace.
Command in_namespace(Command command, NamespaceName& space, const char* help = kNamespaceHelp);
// Gives both --pool and --namespace, for arguments that have `pool` and `space`.
template <typename Arguments>
Command on_namespace(Command command, Arguments& arguments, const char* help = kNamespaceHelp) {
  return in_namespace(on_pool(command, arguments.pool), arguments.space, help);
}
Result<std::string> parse_namespace(const std::string& name);
Result<std::string> parse_key(const std::string& text);
// For "KEY...".
Command::Reader keys_into(std::vector<std::string>& keys);

// Commands neither create a pool in passing nor lend it memory.
Result<Store> join(const std::string& pool,
                   const NamespaceName& space = std::string(kDefaultNamespace));
Error missing_key(const Store& store, std::string_view key);
// Empties the namespace that the store names, and prints what it held.
Status clear_namespace(Store& store, bool local, bool json);

}  // namespace npukit::cli
