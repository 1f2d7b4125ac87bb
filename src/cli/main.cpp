#include "cli/command.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

void declare(Command program) {
  const Command store = program.group("store", "The KV-cache store");
  for (const auto add : {add_create, add_destroy, add_list, add_stats, add_keys, add_put, add_get,
                         add_remove, add_check, add_bench, add_replay}) {
    add(store);
  }
}

}  // namespace
}  // namespace npukit::cli

int main(int argc, char** argv) {
  return npukit::cli::Command::run_program(argc, argv, npukit::cli::declare);
}
