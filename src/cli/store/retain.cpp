#include "base/duration.h"
#include "cli/store/commands.h"
#include "cli/store/key_tally.h"
#include "cli/store/namespace_report.h"

namespace npukit::cli {
namespace {

struct RetainArguments {
  std::string pool;
  NamespaceName space;
  std::vector<std::string> keys;
  std::chrono::milliseconds time{};
};

Result<ExitStatus> run_retain(const RetainArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  const std::vector<std::string_view> keys(arguments.keys.begin(), arguments.keys.end());
  const std::vector<Status> results = store.retain(keys, arguments.time);
  KeyTally tally;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    NPUKIT_TRY(tally.add(store, arguments.keys[i], results[i]));
  }
  if (json) {
    print_json({{"retained", tally.done},
                {"seconds", std::chrono::duration<double>(arguments.time).count()},
                {"missing", tally.missing}});
  } else if (arguments.time.count() == 0) {
    fmt::print("Ended the retention of {}.\n", counted(tally.done, "key"));
  } else {
    fmt::print("Retained {} for {}.\n", counted(tally.done, "key"),
               format_duration(arguments.time));
  }
  return tally.exit_status();
}

}  // namespace

void add_retain(Command store) {
  const auto arguments = std::make_shared<RetainArguments>();
  on_namespace(store.command("retain", "Keep stored values from eviction for a time",
                             "npukit store retain prompt-0 prompt-1 --for 2h"),
               *arguments)
      .parsed("KEY...", keys_into(arguments->keys), "The keys to keep", Need::Required)
      .parsed("--for TIME", into(arguments->time, parse_duration),
              "How long from now, or 0 to end their retention", Need::Required)
      .runs(with(arguments, run_retain));
}

}  // namespace npukit::cli
