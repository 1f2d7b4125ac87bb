// `npukit hold` and the commands under it.
#pragma once

#include "cli/command.h"

namespace npukit::cli::hold_commands {

// Gives `hold` itself, which the others go under.
Command add_take(Command program);
void add_list(Command hold);
void add_release(Command hold);

}  // namespace npukit::cli::hold_commands
