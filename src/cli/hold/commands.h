// `npukit hold` and the commands under it.
#pragma once

#include "cli/command.h"

namespace npukit::cli::hold_commands {

// The command itself, which the others go under.
struct Parent {
  Command command;
  std::function<bool()> has_arguments;

  // `action`, but wrong usage after the parent's own arguments: neither `hold --devices 1 release`
  // nor `hold --size 1G make release` is meant to end every hold.
  [[nodiscard]] Command::Action alone(Command::Action action) const;
};

Parent add_take(Command program);
void add_list(const Parent& hold);
void add_release(const Parent& hold);

}  // namespace npukit::cli::hold_commands
