// Where CANN and the Ascend driver are.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "device/library.h"

namespace npukit::device::ascend {

inline constexpr std::string_view kLibraryName = "libascendcl.so";
inline constexpr std::string_view kDefaultPrefix = "/usr/local/Ascend";

// The first libascendcl.so that is not a stub: where the environment points, then under `prefix`.
// The error lists the folders tried.
Result<std::filesystem::path> find_installed(const std::filesystem::path& prefix = kDefaultPrefix);

// The libascendcl.so that the process has loaded, else the installed one. Its dependencies come
// from its own installation and the driver's, so LD_LIBRARY_PATH is not needed.
Result<Library> load_library(const std::filesystem::path& prefix = kDefaultPrefix);

std::vector<std::filesystem::path> driver_folders(
    const std::filesystem::path& prefix = kDefaultPrefix);

}  // namespace npukit::device::ascend
