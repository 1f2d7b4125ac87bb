#include <algorithm>

#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct KeysArguments {
  std::string pool;
  NamespaceName space;
  std::string prefix;
};

Result<ExitStatus> run_keys(const KeysArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  NPUKIT_ASSIGN(auto keys, store.keys(arguments.prefix));
  std::ranges::sort(keys);
  if (json) {
    print_json({{"keys", keys}});
  } else {
    for (const std::string& key : keys) fmt::print("{}\n", printable(key));
  }
  return ExitStatus::Done;
}

}  // namespace

void add_keys(Command store) {
  const auto arguments = std::make_shared<KeysArguments>();
  on_namespace(
      store.command("keys", "List a namespace's keys, sorted", "npukit store keys --prefix llama/"),
      *arguments)
      .text("--prefix TEXT", arguments->prefix, "Only the keys that begin with this")
      .runs(with(arguments, run_keys));
}

}  // namespace npukit::cli
