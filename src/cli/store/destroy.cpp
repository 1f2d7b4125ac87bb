#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct DestroyArguments {
  std::string pool;
  bool force = false;
};

Result<ExitStatus> run_destroy(const DestroyArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const std::string name, resolve_pool_name(arguments.pool));
  NPUKIT_TRY(destroy_pool(name, arguments.force));
  json ? print_json({{"pool", name}}) : fmt::print("Destroyed pool '{}'.\n", name);
  return ExitStatus::Done;
}

}  // namespace

void add_destroy(Command store) {
  const auto arguments = std::make_shared<DestroyArguments>();
  on_pool_for_removal(store.command("destroy", "Free a pool and all that it holds",
                                    "npukit store destroy --pool llama"),
                      arguments->pool)
      .flag("--force", arguments->force, "Even if it has clients or is damaged")
      .refuses("--namespace",
               "it frees the whole pool, and `npukit store namespace clear` empties one namespace")
      .runs(with(arguments, run_destroy));
}

}  // namespace npukit::cli
