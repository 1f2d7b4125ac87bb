// What a process that runs as a service owes to its surroundings.
#pragma once

#include <string_view>

namespace npukit::cli {

// Each client on each other host has connections of its own, and the usual limit is 1,024.
void raise_open_file_limit();

// Sends "READY=1" or the like, if systemd has named a socket for it.
void notify_systemd(std::string_view state);

}  // namespace npukit::cli
