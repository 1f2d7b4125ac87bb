// Reading and checking what a hold is asked for.
#pragma once

#include <string_view>
#include <vector>

#include "npukit/hold.h"

namespace npukit::hold {

Status check(const HoldOptions& options);

// Reads "0,2-3", which comes out sorted, or "all", which comes out empty.
Result<std::vector<int>> parse_devices(std::string_view text);

// Accepts "ascend", "cuda" and "host".
Result<std::string> parse_runtime(const std::string& name);

}  // namespace npukit::hold
