#include <unistd.h>

#include "base/file.h"
#include "base/size.h"
#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct Arguments {
  std::string pool;
  std::string key;
  std::string file = "-";
};

Result<ExitStatus> run(const Arguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(const PoolStats stats, store.stats());
  // No larger value can fit, and the input may have no end.
  NPUKIT_ASSIGN(const std::string value,
                arguments.file == "-"
                    ? read_all(STDIN_FILENO, "standard input", stats.capacity_bytes)
                    : read_file(arguments.file, stats.capacity_bytes));
  if (value.size() > stats.capacity_bytes) {
    return fail(ErrorCode::NoSpace, "the value is larger than pool '{}', which has {}",
                store.pool_name(), format_size(stats.capacity_bytes));
  }
  NPUKIT_ASSIGN(const bool existed, store.exists(arguments.key));
  NPUKIT_TRY(store.put(arguments.key, std::as_bytes(std::span(value))));
  if (json) {
    print_json({{"key", arguments.key}, {"size", value.size()}, {"existed", existed}});
  } else if (existed) {
    fmt::print("'{}' is stored already, and keeps its first value.\n", printable(arguments.key));
  } else {
    fmt::print("Stored {} under '{}'.\n", format_size(value.size()), printable(arguments.key));
  }
  return ExitStatus::Done;
}

}  // namespace

void add_put(Command store) {
  const auto arguments = std::make_shared<Arguments>();
  store.command("put", "Store a file's bytes under a key", "npukit store put block-0 block.bin")
      .text("--pool", arguments->pool, kPoolHelp)
      .text("KEY", arguments->key, "1 to 256 bytes", Need::Required)
      .text("FILE", arguments->file, "The value (default: standard input)")
      .runs(with(arguments, run));
}

}  // namespace npukit::cli
