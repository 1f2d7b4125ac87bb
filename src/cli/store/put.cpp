#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/size.h"
#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct PutArguments {
  std::string pool;
  NamespaceName space;
  std::string key;
  std::string file = "-";
};

// A pool with no memory puts its values on other hosts.
Result<std::uint64_t> largest_value(Store& store) {
  NPUKIT_ASSIGN(const PoolStats stats, store.stats());
  if (stats.capacity_bytes != 0) return stats.capacity_bytes;
  NPUKIT_ASSIGN(const auto hosts, store.hosts());
  return std::ranges::max(hosts, {}, &HostInfo::capacity_bytes).capacity_bytes;
}

Result<ExitStatus> run_put(const PutArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  // No larger value can fit, and the input may have no end.
  NPUKIT_ASSIGN(const std::uint64_t limit, largest_value(store));
  NPUKIT_ASSIGN(const std::string value, arguments.file == "-"
                                             ? read_all(STDIN_FILENO, "standard input", limit)
                                             : read_file(arguments.file, limit));
  if (value.size() > limit) {
    return fail(ErrorCode::NoSpace, "the value is larger than pool '{}', which has {}",
                store.pool_name(), format_size(limit));
  }
  const std::string_view key = arguments.key;
  NPUKIT_ASSIGN(const auto copies, store.replicas({&key, 1}));
  const bool existed = !copies.front().empty();
  if (!existed) {
    const ConstPiece piece{value.data(), value.size()};
    const PutItem item{key, {&piece, 1}};
    const auto results = store.put_batch_to({&item, 1}, {.wait_until_listed = true});
    NPUKIT_TRY(results.front());
  }
  if (json) {
    const std::uint64_t size = existed ? copies.front().front().size : value.size();
    print_json({{"key", arguments.key}, {"size", size}, {"existed", existed}});
  } else if (existed) {
    fmt::print("'{}' is stored already, and keeps its first value.\n", printable(arguments.key));
  } else {
    fmt::print("Stored {} under '{}'.\n", format_size(value.size()), printable(arguments.key));
  }
  return ExitStatus::Done;
}

}  // namespace

void add_put(Command store) {
  const auto arguments = std::make_shared<PutArguments>();
  on_namespace(store.command("put", "Store a file's bytes under a key",
                             "npukit store put block-0 block.bin"),
               *arguments)
      .parsed("KEY", into(arguments->key, parse_key), "1 to 256 bytes", Need::Required)
      .text("FILE", arguments->file, "The value, or - for standard input (the default)")
      .runs(with(arguments, run_put));
}

}  // namespace npukit::cli
