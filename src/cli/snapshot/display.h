// The `snapshot` commands make their JSON first, and print their text from it.
#pragma once

#include <functional>

#include "cli/output.h"

namespace npukit::cli::snapshots {

// {"devices": ...}, with the entry of pinned host memory apart, as "host".
Json with_host_apart(const Json& devices);
// Prints that, or else each device by `print`.
void print_devices(const Json& devices, bool json, const std::function<void(const Json&)>& print);
// "Device 0", or "Pinned host memory".
std::string title_of(const Json& device);
// Python frames, innermost first; native ones if there are no others.
void print_frames(const Json& frames);

// A file's text, made safe for a terminal.
std::string shown(const Json& text);
std::string bytes_at(const Json& object, const char* key);

}  // namespace npukit::cli::snapshots
