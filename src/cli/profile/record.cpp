#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/profile/commands.h"
#include "profile/record/launcher.h"

namespace npukit::cli::profiling {
namespace {

struct RecordArguments {
  std::string output = "npukit_profile";
  profile::LaunchOptions options;
};

// Keeps what the command and msprof print out of the JSON.
Result<profile::Launched> launch_to_stderr(const profile::LaunchOptions& options) {
  const FileDescriptor output(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  auto launched = profile::launch(options);
  dup2(output.get(), STDOUT_FILENO);
  return launched;
}

Result<ExitStatus> run_record(const RecordArguments& arguments, bool json) {
  profile::LaunchOptions options = arguments.options;
  options.path = arguments.output;
  if (options.command.empty()) {
    fmt::print(stderr, "npukit: name the command to record: npukit profile record -- COMMAND\n");
    return ExitStatus::WrongUsage;
  }
  NPUKIT_ASSIGN(const auto launched, json ? launch_to_stderr(options) : profile::launch(options));
  if (json) {
    print_json({{"path", launched.path.native()},
                {"exit_status", launched.status},
                {"exported", launched.exported.has_value()}});
  } else if (launched.exported) {
    fmt::print(stderr, "The profile is in {}\n", printable(launched.path.native()));
  }
  if (!launched.exported) fmt::print(stderr, "npukit: {}\n", launched.exported.error().message);
  if (launched.status != 0) return static_cast<ExitStatus>(launched.status);
  return launched.exported ? ExitStatus::Done : ExitStatus::Failed;
}

}  // namespace

void add_record(Command group) {
  const auto arguments = std::make_shared<RecordArguments>();
  profile::LaunchOptions& options = arguments->options;
  const auto parse_metrics = [&options](const std::string& name) -> Status {
    NPUKIT_ASSIGN(options.metrics, profile::parse_metrics(name));
    return {};
  };
  Command command = group.command("record", "Record a whole command under msprof, and export",
                                  "npukit profile record -o prof -- python infer.py");
  command.texts("COMMAND", options.command, "The program and its arguments, after --")
      .text("-o,--output", arguments->output,
            "The folder for the results (default: npukit_profile); earlier ones move to DIR.N")
      .parsed("--metrics", "NAME", parse_metrics,
              "AI Core counters, by msprof's name, or none (default: PipeUtilization)")
      .flag("--store-spans", options.store_spans,
            "Show the store's look-ups, copies and evictions");
  add_timeout(command, options.export_timeout);
  command.runs(with(arguments, run_record));
}

}  // namespace npukit::cli::profiling
