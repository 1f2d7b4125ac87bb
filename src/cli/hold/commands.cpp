#include "cli/hold/commands.h"

#include "cli/hold/display.h"
#include "cli/parts.h"

namespace npukit::cli {

Command::Action hold_commands::Parent::alone(Command::Action action) const {
  return [misused = has_arguments, action = std::move(action)](bool json) -> Result<ExitStatus> {
    if (!misused()) return action(json);
    say("npukit: `hold list` and `hold release` take none of the options of `hold`; "
        "to run a command, put -- before it\n");
    return ExitStatus::WrongUsage;
  };
}

void declare_hold(Command program) {
  const hold_commands::Parent hold = hold_commands::add_take(program);
  hold_commands::add_list(hold);
  hold_commands::add_release(hold);
}

}  // namespace npukit::cli
