// Settings from the environment.
#pragma once

#include <optional>
#include <string>

namespace npukit {

// Nothing if the variable is unset or empty.
std::optional<std::string> environment(const char* name);

// True for 1, true, yes and on, in any case.
bool environment_flag(const char* name);

}  // namespace npukit
