#include "base/errors.h"
#include "cli/bind/commands.h"
#include "cli/bind/reports.h"

namespace npukit::cli {
namespace {

struct CheckArguments {
  std::optional<pid_t> pid;
  bind::Options options;
};

Result<ExitStatus> run_check(const CheckArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const bind::CheckReport report, bind::check(arguments.pid, arguments.options));
  print_warnings(report.warnings);
  print_report(report, json);
  return report.findings.empty() ? ExitStatus::Done : ExitStatus::CheckFailed;
}

}  // namespace

void add_bind_check(Command group) {
  const auto arguments = std::make_shared<CheckArguments>();
  Command command =
      group.command("check", "Compare bound workers with their plans; exit with 3 if they differ",
                    "npukit bind check");
  add_pid_option(command, arguments->pid,
                 "Only this process; with --device or --rank, against a fresh plan");
  add_plan_options(command, arguments->options);
  const auto has_pid_if_needed = [arguments]() -> Status {
    if (arguments->pid || (!arguments->options.device && !arguments->options.rank)) return {};
    return fail(ErrorCode::InvalidArgument, "--device and --rank need --pid as well");
  };
  command.rule(has_pid_if_needed).runs(with(arguments, run_check));
}

}  // namespace npukit::cli
