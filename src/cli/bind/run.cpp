#include <fcntl.h>
#include <unistd.h>

#include "base/errors.h"
#include "base/file.h"
#include "cli/bind/commands.h"
#include "cli/bind/reports.h"

namespace npukit::cli {
namespace {

struct RunArguments {
  bind::Options options;
  std::vector<std::string> command;
};

void announce(const bind::Binding& binding) {
  std::vector<std::string> warnings = binding.warnings;
  for (const auto& [what, why] : binding.skipped) {
    warnings.push_back(fmt::format("skipped {}: {}", what, why));
  }
  print_warnings(warnings);
}

Result<ExitStatus> run_bound(const RunArguments& arguments, bool json) {
  if (arguments.command.empty()) {
    fmt::print(stderr,
               "npukit: name the program after --, as in: bind run --device 0 -- COMMAND\n");
    return ExitStatus::WrongUsage;
  }
  // With --json, stdout is for the one object, so the program's output goes to stderr.
  const FileDescriptor own_output(json ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3) : -1);
  if (own_output) dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto finished = bind::run(arguments.command, arguments.options, announce);
  if (own_output) dup2(own_output.get(), STDOUT_FILENO);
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
  command.texts("command", arguments->command, "The program and its arguments, after --")
      .runs(with(arguments, run_bound));
}

}  // namespace npukit::cli
