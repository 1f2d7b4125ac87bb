#include "base/errors.h"
#include "cli/bind/commands.h"
#include "cli/bind/reports.h"
#include "cli/streams.h"

namespace npukit::cli {
namespace {

struct RunArguments {
  bind::Options options;
  std::vector<std::string> command;
};

void announce(const bind::Binding& binding) {
  print_warnings(binding.warnings);
  for (const auto& [what, why] : binding.skipped)
    print_warning(fmt::format("skipped {}: {}", what, why));
}

Result<ExitStatus> run_bound(const RunArguments& arguments, bool json) {
  bool is_bound = false;
  const auto before_start = [&](const bind::Binding& binding) {
    is_bound = true;
    announce(binding);
  };
  const auto finished = apart_from_json(
      json, [&] { return bind::run(arguments.command, arguments.options, before_start); });
  if (!finished && is_bound) return report_not_started(finished.error());
  NPUKIT_TRY(finished);
  if (json) print_as_json(*finished);
  return static_cast<ExitStatus>(finished->exit_status);
}

}  // namespace

void add_bind_run(Command group) {
  const auto arguments = std::make_shared<RunArguments>();
  Command command = group.command(
      "run", "Start a worker already bound; without --device or --rank, for LOCAL_RANK",
      "npukit bind run --device 0 -- python worker.py");
  add_plan_options(command, arguments->options);
  command.program(arguments->command, "The program and its arguments", Need::Required)
      .runs(with(arguments, run_bound));
}

}  // namespace npukit::cli
