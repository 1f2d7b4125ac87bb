#include "base/errors.h"
#include "cli/bind/commands.h"
#include "cli/bind/reports.h"

namespace npukit::cli {
namespace {

Result<ExitStatus> run_undo(const std::optional<pid_t>& pid, bool json) {
  NPUKIT_ASSIGN(const bind::UndoReport report, bind::undo(pid));
  if (pid && report.pids.empty() && report.skipped.empty() && report.failures.empty()) {
    return fail(ErrorCode::NotFound, "this user has no binding of process {} to undo", *pid);
  }
  print_report(report, json);
  for (const std::string& failure : report.failures) print_error(failure);
  return report.failures.empty() ? ExitStatus::Done : ExitStatus::Failed;
}

}  // namespace

void add_bind_undo(Command group) {
  const auto pid = std::make_shared<std::optional<pid_t>>();
  Command command =
      group.command("undo", "Restore the masks from before binding", "npukit bind undo --pid 4242");
  add_pid_option(command, *pid, "Only this worker (default: all that this user has bound)");
  command.runs(with(pid, run_undo));
}

}  // namespace npukit::cli
