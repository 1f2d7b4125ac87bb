// Raw profiles and their exports.
#pragma once

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>

#include "npukit/error.h"

namespace npukit::profile {

// Whether there are raw profiles in `folder`, and all have been exported.
bool is_exported(const std::filesystem::path& folder);

// Adds where the raw data is, and the command that exports it.
Error with_retry_advice(Error error, const std::filesystem::path& folder);

inline constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGHUP};

// Those of kStopSignals that this process does not ignore, as it does SIGHUP under nohup.
sigset_t stop_signals();

// For a command: a stop signal ends msprof, which has a process group of its own, before it ends
// this process.
Status export_until_signal(const std::filesystem::path& folder, std::chrono::milliseconds timeout);

}  // namespace npukit::profile
