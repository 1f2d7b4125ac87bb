#include <csignal>

#include "cli/parts.h"

namespace npukit::cli {
namespace {

void declare(Command program) {
  declare_store(program);
  declare_serve(program);
  declare_snapshot(program);
  declare_bind(program);
  declare_hold(program);
  declare_profile(program);
  declare_doctor(program);
}

}  // namespace
}  // namespace npukit::cli

int main(int argc, char** argv) {
  // If the caller left it ignored, the status of a program that we run would be thrown away.
  std::signal(SIGCHLD, SIG_DFL);
  return npukit::cli::Command::run_program(argc, argv, npukit::cli::declare);
}
