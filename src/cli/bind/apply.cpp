#include "base/errors.h"
#include "cli/bind/commands.h"
#include "cli/bind/reports.h"

namespace npukit::cli {
namespace {

struct ApplyArguments {
  std::optional<pid_t> pid;
  bind::Options options;
  bind::ApplyOptions how;
};

Result<ExitStatus> run_apply(const ApplyArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto binding, bind::apply(*arguments.pid, arguments.options, arguments.how));
  print_warnings(binding.warnings);
  print_report(Applied{binding, arguments.how}, json);
  return ExitStatus::Done;
}

}  // namespace

void add_bind_apply(Command group) {
  const auto arguments = std::make_shared<ApplyArguments>();
  Command command = group.command("apply", "Bind a running worker",
                                  "npukit bind apply --pid 4242 --device 0 --migrate");
  add_pid_option(command, arguments->pid, "The worker's process", Need::Required);
  add_plan_options(command, arguments->options);
  command.either("--device", "--rank")
      .flag("--migrate", arguments->how.migrate, "Also move its private pages to the plan's node")
      .flag("--dry-run", arguments->how.dry_run, "Show what would change, and change nothing")
      .runs(with(arguments, run_apply));
}

}  // namespace npukit::cli
