// Durations as text, and the decimal numbers that they are written with.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "npukit/error.h"

namespace npukit {

inline constexpr std::chrono::milliseconds kLongestDuration = std::chrono::years(100);

// Reads "90" (seconds), "500ms", "2s", "1.5h" or "1h30m".
Result<std::chrono::milliseconds> parse_duration(std::string_view text);

// Reads "12" or "12.5".
std::optional<double> parse_decimal(std::string_view text);

}  // namespace npukit
