// Each part declares its own commands.
#pragma once

#include "cli/command.h"

namespace npukit::cli {

void declare_store(Command program);
void declare_serve(Command program);
void declare_token(Command program);
void declare_snapshot(Command program);
void declare_bind(Command program);
void declare_hold(Command program);
void declare_profile(Command program);
void declare_doctor(Command program);

}  // namespace npukit::cli
