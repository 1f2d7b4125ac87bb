#include <utility>

#include "cli/output.h"
#include "cli/store/commands.h"
#include "store/access.h"
#include "store/cache/cache.h"
#include "store/tiers/pool/listing.h"

namespace npukit::cli {
namespace {

struct KeysArguments {
  std::string pool;
  NamespaceName space;
  std::string prefix;
};

Result<ExitStatus> run_keys(const KeysArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
  if (json) fmt::print(R"({{"keys":[)");
  const char* separator = "";
  store::for_each_sorted_key(
      cache->pool, cache->space, arguments.prefix, [&](std::string_view key) {
        json ? fmt::print("{}{}", std::exchange(separator, ","),
                          Json(key).dump(-1, ' ', false, Json::error_handler_t::replace))
             : fmt::print("{}\n", printable(key));
        return true;
      });
  if (json) fmt::print("]}}\n");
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
