#include "base/errors.h"
#include "cli/bind/commands.h"
#include "cli/bind/reports.h"

namespace npukit::cli {
namespace {

Result<ExitStatus> run_plan(const bind::Options& options, bool json) {
  NPUKIT_ASSIGN(const bind::Plan plan, bind::plan(options));
  print_warnings(plan.warnings);
  print_report(plan, json);
  NPUKIT_TRY(plan.status());
  return ExitStatus::Done;
}

}  // namespace

void add_bind_plan(Command group) {
  const auto options = std::make_shared<bind::Options>();
  Command command =
      group.command("plan", "Show which CPUs each device gets, and why; change nothing",
                    "ASCEND_RT_VISIBLE_DEVICES=0,1 npukit bind plan");
  add_plan_options(command, *options);
  command.runs(with(options, run_plan));
}

}  // namespace npukit::cli
