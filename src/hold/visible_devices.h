// The variables that hide devices from a process, and renumber the rest.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "npukit/error.h"

namespace npukit::hold {

// Refuses a list of which CANN would drop anything without a word, as `bind` does. Without the
// runtime's `device_count`, only the list's form is checked.
Status check_visible_devices(std::string_view runtime, std::optional<int> device_count = {});

// What a process without such a variable calls this one's `device`: a number, or a CUDA UUID.
std::string host_device(std::string_view runtime, int device);

// The environment in which a child sees only `devices`, which must be sorted.
std::map<std::string, std::string> environment_showing(std::string_view runtime,
                                                       std::span<const int> devices);

}  // namespace npukit::hold
