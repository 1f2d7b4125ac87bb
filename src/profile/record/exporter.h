// Raw profiles and their exports.
#pragma once

#include <filesystem>

#include "npukit/error.h"

namespace npukit::profile {

// Whether there are raw profiles in `folder`, and all have been exported.
bool is_exported(const std::filesystem::path& folder);

// Adds where the raw data is, and the command that exports it.
Error with_retry_advice(Error error, const std::filesystem::path& folder);

}  // namespace npukit::profile
