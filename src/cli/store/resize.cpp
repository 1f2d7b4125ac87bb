#include "base/size.h"
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/terminal.h"

namespace npukit::cli {
namespace {

struct ResizeArguments {
  std::string pool;
  std::uint64_t size = 0;
};

Result<ExitStatus> run_resize(const ResizeArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(const PoolStats before, store.stats());
  NPUKIT_TRY(while_showing("Resizing", [&] { return store.resize(arguments.size); }));
  NPUKIT_ASSIGN(const PoolStats after, store.stats());
  if (json) {
    print_json({{"pool", store.pool_name()},
                {"capacity_bytes", after.capacity_bytes},
                {"previous_capacity_bytes", before.capacity_bytes},
                {"objects", after.objects},
                {"max_objects", after.max_objects}});
  } else {
    fmt::print("Resized pool '{}' from {} to {}.\n", store.pool_name(),
               format_size(before.capacity_bytes), format_size(after.capacity_bytes));
  }
  return ExitStatus::Done;
}

}  // namespace

void add_resize(Command store) {
  const auto arguments = std::make_shared<ResizeArguments>();
  on_pool(store.command("resize", "Grow or shrink a pool while it is in use",
                        "npukit store resize --size 64G"),
          arguments->pool)
      .size("--size", arguments->size, "Its new capacity, such as 512M or 64G", Need::Required)
      .refuses("--namespace", "it resizes the pool, and `npukit store namespace set` sets a quota")
      .runs(with(arguments, run_resize));
}

}  // namespace npukit::cli
