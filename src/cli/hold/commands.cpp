#include "cli/hold/commands.h"

#include "cli/parts.h"

namespace npukit::cli {

void declare_hold(Command program) {
  const Command hold = hold_commands::add_take(program);
  hold_commands::add_list(hold);
  hold_commands::add_release(hold);
}

}  // namespace npukit::cli
