#include "base/cpu_set.h"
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

// The kernel looks at the caller's rights before it refuses an empty mask, so this changes nothing.
Status check_rights(const bind::Binding& rehearsed) {
  for (const bind::Change& change : rehearsed.changes) {
    if (change.role != "main" && change.role != "acl" && change.role != "release") continue;
    const Status tried = bind_thread(change.id, {});
    if (tried || tried.error().code != ErrorCode::PermissionDenied) continue;
    return fail(ErrorCode::PermissionDenied,
                "process {} could not be bound: run as its user, or as root", rehearsed.pid);
  }
  return {};
}

Result<ExitStatus> run_apply(const ApplyArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto binding, bind::apply(*arguments.pid, arguments.options, arguments.how));
  if (arguments.how.dry_run) NPUKIT_TRY(check_rights(binding));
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
