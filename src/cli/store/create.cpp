#include "base/size.h"
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/terminal.h"
#include "store/tiers/pool/index/layout.h"

namespace npukit::cli {
namespace {

struct CreateArguments {
  std::string pool;
  std::uint64_t size = 0;
  std::uint64_t max_objects = 0;
};

Result<ExitStatus> run_create(const CreateArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const std::string name, resolve_pool_name(arguments.pool));
  NPUKIT_TRY(while_showing("Taking the memory", [&] {
    return create_pool(name, arguments.size, arguments.max_objects);
  }));
  const std::uint64_t capacity = round_up(arguments.size, kPoolGranuleBytes);
  json ? print_json({{"pool", name}, {"capacity_bytes", capacity}})
       : fmt::print("Created pool '{}' of {}.\n", name, format_size(capacity));
  return ExitStatus::Done;
}

}  // namespace

void add_create(Command store) {
  const auto arguments = std::make_shared<CreateArguments>();
  on_pool(store.command("create", "Make a pool that stays until it is destroyed",
                        "npukit store create --size 28G"),
          arguments->pool)
      .size("--size", arguments->size, "Its capacity, such as 512M or 28G", Need::Required)
      .count("--max-objects", arguments->max_objects,
             "The most keys that it can hold (default: 16,777,216)", store::kMaxObjects)
      .refuses("--namespace",
               "a namespace exists from its first use, and `npukit store namespace set` gives it a "
               "quota")
      .runs(with(arguments, run_create));
}

}  // namespace npukit::cli
