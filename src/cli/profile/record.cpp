#include "cli/profile/commands.h"
#include "cli/streams.h"
#include "profile/record/launcher.h"

namespace npukit::cli::profiling {
namespace {

struct RecordArguments {
  std::string output = "npukit_profile";
  profile::LaunchOptions options;
};

Result<ExitStatus> run_record(const RecordArguments& arguments, bool json) {
  profile::LaunchOptions options = arguments.options;
  options.path = arguments.output;
  NPUKIT_ASSIGN(const auto launched,
                apart_from_json(json, [&] { return profile::launch(options); }));
  if (json) {
    print_json({{"path", launched.path.native()},
                {"exit_status", launched.status},
                {"exported", launched.exported.has_value()}});
  } else if (launched.exported) {
    say(fmt::format("The profile is in {}\n", printable(launched.path.native())));
  }
  if (!launched.exported) print_error(launched.exported.error().message);
  if (launched.status != 0) return static_cast<ExitStatus>(launched.status);
  return launched.exported ? ExitStatus::Done : ExitStatus::Failed;
}

}  // namespace

void add_record(Command group) {
  const auto arguments = std::make_shared<RecordArguments>();
  profile::LaunchOptions& options = arguments->options;
  Command command = group.command("record", "Record a whole command under msprof, and export",
                                  "npukit profile record -o prof -- python infer.py");
  command.program(options.command, "The program and its arguments", Need::Required)
      .text("-o,--output DIR", arguments->output,
            "The folder for the results (default: npukit_profile); earlier ones move to DIR.N")
      .parsed("--metrics NAME", into(options.metrics, profile::parse_metrics),
              "AI Core counters, by msprof's name, or none (default: PipeUtilization)")
      .offers(profile::metrics_names())
      .flag("--store-spans", options.store_spans,
            "Show the store's look-ups, copies and evictions");
  add_timeout(command, options.export_timeout);
  command.runs(with(arguments, run_record));
}

}  // namespace npukit::cli::profiling
