// Where CANN and the Ascend driver are.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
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

// Where the dependencies of a CANN `library` are: in its own installation, then in the driver's.
std::vector<std::filesystem::path> dependency_folders(
    const std::filesystem::path& library, const std::filesystem::path& prefix = kDefaultPrefix);

// The driver's folder: under `prefix`, where its installer recorded, under $ASCEND_HOME, or beside
// CANN. If there is none, the first.
std::filesystem::path driver_root(const std::filesystem::path& prefix = kDefaultPrefix);

// The path of the script that sets up the installation of `library`, or words that stand for it.
std::string set_env_script(const std::filesystem::path& library);

// As the installers recorded them, such as "8.1.RC1" and "24.1.rc3".
std::optional<std::string> toolkit_version(const std::filesystem::path& library);
std::optional<std::string> driver_version(const std::filesystem::path& prefix = kDefaultPrefix);

}  // namespace npukit::device::ascend
