// Reading and checking what a hold is asked for.
#pragma once

#include <chrono>
#include <string_view>
#include <vector>

#include "npukit/hold.h"

namespace npukit::hold {

Status check(const HoldOptions& options);

// Reads "0,2-3", which comes out sorted, or "all", which comes out empty.
Result<std::vector<int>> parse_devices(std::string_view text);

// Accepts "ascend", "cuda" and "host".
Result<std::string> parse_runtime(const std::string& name);

// Reads "90" (seconds), "500ms", "2s", "1.5h" or "1h30m".
Result<std::chrono::milliseconds> parse_duration(std::string_view text);

}  // namespace npukit::hold
