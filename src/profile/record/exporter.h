// Raw profiles and their exports.
#pragma once

#include <chrono>
#include <filesystem>

#include "npukit/error.h"

namespace npukit::profile {

// Whether there are raw profiles in `folder`, and all have been exported.
bool is_exported(const std::filesystem::path& folder);

// Adds where the raw data is, and the command that exports it.
Error with_retry_advice(Error error, const std::filesystem::path& folder);

// For a command: SIGINT, SIGTERM and SIGHUP end msprof, which has a process group of its own,
// before they end this process.
Status export_until_signal(const std::filesystem::path& folder, std::chrono::milliseconds timeout);

}  // namespace npukit::profile
