// The `npukit store` commands, and what they share.
#pragma once

#include <string>

#include "base/errors.h"
#include "cli/command.h"
#include "npukit/store.h"

namespace npukit::cli {

void add_bench(Command store);
void add_check(Command store);
void add_create(Command store);
void add_destroy(Command store);
void add_evict(Command store);
void add_get(Command store);
void add_hosts(Command store);
void add_keys(Command store);
void add_list(Command store);
void add_prefetch(Command store);
void add_put(Command store);
void add_remove(Command store);
void add_replay(Command store);
void add_resize(Command store);
void add_stats(Command store);
void add_top(Command store);

// Gives the command --pool. It takes no file that could be invalid, so it blames its arguments.
Command on_pool(Command command, std::string& pool);
// The same for a command that destroys or removes, which refuses an empty name.
Command on_pool_for_removal(Command command, std::string& pool);
Result<std::string> parse_key(const std::string& text);
// For "KEY...".
Command::Reader keys_into(std::vector<std::string>& keys);

// Commands neither create a pool in passing nor lend it memory.
Result<Store> join(const std::string& pool);
Error missing_key(const Store& store, std::string_view key);

}  // namespace npukit::cli
