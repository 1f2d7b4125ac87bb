// Carrying out a plan.
#pragma once

#include "bind/journal_folder.h"

namespace npukit::bind {

// Records, then moves, the process's threads and the device's interrupts. `plan` has at most one
// device, and `root` is the capture that it was made from, if any. After an error nothing has
// changed.
Result<Binding> bind_process(pid_t pid, const Plan& plan, const std::string& root, bool dry_run);

// Adds to a refusal what would lift it.
std::string why_memory_stays(const Error& error);

}  // namespace npukit::bind
