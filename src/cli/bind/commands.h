// The commands of `npukit bind`, and the options that they share.
#pragma once

#include "cli/command.h"
#include "npukit/bind.h"

namespace npukit::cli {

void add_bind_topology(Command group);
void add_bind_plan(Command group);
void add_bind_apply(Command group);
void add_bind_run(Command group);
void add_bind_check(Command group);
void add_bind_undo(Command group);
void add_bind_capture(Command group);

// --host and --cpus.
void add_host_options(Command& command, bind::Options& options);
// Those, and --mode, --device and --rank.
void add_plan_options(Command& command, bind::Options& options);
void add_pid_option(Command& command, std::optional<pid_t>& pid, const std::string& help,
                    Need need = Need::Optional);

}  // namespace npukit::cli
