// Messages on stderr. NPUKIT_LOG sets the level: debug, info, warn (the default), error or off.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace npukit {

enum class LogLevel { Debug, Info, Warning };

// The level while NPUKIT_LOG names none. It must be a literal.
void set_default_log_level(const char* level);

// Without them, a line reads as a command's does: "npukit: warning: ...".
void set_log_timestamps(bool shown);

void write_log(LogLevel level, std::string_view message);

template <typename... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  write_log(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace npukit
