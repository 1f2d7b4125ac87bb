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
void add_stats(Command store);
void add_top(Command store);

inline constexpr const char* kPoolHelp = "The pool's name (default: $NPUKIT_POOL, else your own)";

// Commands neither create a pool in passing nor lend it memory.
inline Result<Store> join(const std::string& pool) {
  auto store = Store::open({.pool = pool, .create = false, .lend = 0});
  if (!store && store.error().code == ErrorCode::NotFound) {
    store.error().message += " (see `npukit store list` and `npukit store create`)";
  }
  return store;
}

}  // namespace npukit::cli
