#include <cerrno>
#include <csignal>
#include <cstdio>

#include "base/environment.h"
#include "base/log.h"
#include "cli/messages.h"
#include "cli/parts.h"
#include "cli/program/help.h"
#include "cli/program/parser.h"

namespace npukit::cli {
namespace {

void declare(Node& root) {
  for (const auto part : {declare_store, declare_serve, declare_token, declare_snapshot,
                          declare_bind, declare_hold, declare_profile, declare_doctor}) {
    part(Command(root));
  }
  declare_completion(root);
  declare_help(root);
}

ExitStatus refuse(const Node& command, const std::vector<std::string>& problems) {
  for (const std::string& problem : problems) print_error(problem);
  say(fmt::format("Try `{} --help`.\n", command.path));
  return ExitStatus::WrongUsage;
}

Result<ExitStatus> carry_out(const Invocation& invocation) {
  const Node& command = *invocation.command;
  const bool json = command.has("--json");
  if (!invocation.problems.empty()) return refuse(command, invocation.problems);
  if (command.has("--version")) {
    std::puts(json ? R"({"version":")" NPUKIT_VERSION R"("})" : "npukit " NPUKIT_VERSION);
    return ExitStatus::Done;
  }
  if (command.has("--help")) {
    fmt::print("{}", help_of(command));
    return ExitStatus::Done;
  }
  if (!command.action) {
    say(help_of(command));
    return ExitStatus::WrongUsage;
  }
  Result<ExitStatus> status = command.action(json);
  if (status) return status;
  const Error& error = status.error();
  const bool is_argument = command.blames_arguments && error.code == ErrorCode::InvalidArgument;
  if (is_argument || is_about_a_variable(error)) return refuse(command, {error.message});
  return status;
}

ExitStatus run(const std::vector<std::string>& words) {
  Node root("npukit", "npukit", "The host-side toolkit of an NPU inference node",
            "npukit doctor\nnpukit help store create");
  declare(root);
  Result<ExitStatus> status;
  try {
    status = carry_out(parse_command_line(root, words));
  } catch (const std::bad_alloc&) {
    status = fail(ErrorCode::OutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    status = fail(ErrorCode::System, "{}", error.what());
  }
  if (status && std::fflush(stdout) != 0) status = fail_errno(errno, "write to standard output");
  if (!status) print_error(status.error().message);
  return status.value_or(ExitStatus::Failed);
}

}  // namespace
}  // namespace npukit::cli

int main(int argc, char** argv) {
  // If the caller left it ignored, the status of a program that we run would be thrown away.
  std::signal(SIGCHLD, SIG_DFL);
  npukit::set_log_timestamps(false);
  return static_cast<int>(npukit::cli::run({argv + (argc > 0 ? 1 : 0), argv + argc}));
}
