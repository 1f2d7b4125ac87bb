#include "cli/store/commands.h"

#include "cli/parts.h"

namespace npukit::cli {

void declare_store(Command program) {
  const Command store = program.group("store", "The KV-cache store");
  for (const auto add :
       {add_create, add_destroy, add_list, add_stats, add_top, add_hosts, add_keys, add_put,
        add_get, add_remove, add_prefetch, add_evict, add_check, add_bench, add_replay}) {
    add(store);
  }
}

}  // namespace npukit::cli
