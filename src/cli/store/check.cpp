#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct CheckArguments {
  std::string pool;
  NamespaceName space;
};

Result<ExitStatus> run_check(const CheckArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(const auto problems, store.check());
  if (json) {
    print_json({{"pool", store.pool_name()}, {"ok", problems.empty()}, {"problems", problems}});
  } else {
    fmt::print("Pool '{}' is {}\n", store.pool_name(),
               problems.empty() ? "consistent." : "damaged:");
    for (const std::string& problem : problems) fmt::print("  {}\n", problem);
  }
  return problems.empty() ? ExitStatus::Done : ExitStatus::CheckFailed;
}

}  // namespace

void add_check(Command store) {
  const auto arguments = std::make_shared<CheckArguments>();
  on_namespace(
      store.command("check", "Verify a pool's invariants; exit with 3 if one does not hold",
                    "npukit store check"),
      *arguments, "Changes nothing: all namespaces are verified")
      .runs(with(arguments, run_check));
}

}  // namespace npukit::cli
