#include "device/ascend/installation.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/environment.h"
#include "base/errors.h"
#include "base/text.h"

namespace npukit::device::ascend {
namespace {

namespace fs = std::filesystem;

std::string architecture_folder() {
  utsname system{};
  uname(&system);
  return fmt::format("{}-linux", &system.machine[0]);
}

std::vector<fs::path> library_folders(const fs::path& prefix) {
  std::vector<fs::path> folders;
  const auto add = [&](const fs::path& folder) {
    if (std::ranges::find(folders, folder) == folders.end()) folders.push_back(folder);
  };
  const auto add_root = [&](const fs::path& root) {
    add(root / "lib64");
    add(root / architecture_folder() / "lib64");
  };
  for (const char* name : {"ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_TOOLKIT_PATH"}) {
    if (const auto root = environment(name)) add_root(*root);
  }
  if (const auto home = environment("ASCEND_HOME")) add_root(*home + "/ascend-toolkit/latest");
  const std::string linker_path = environment("LD_LIBRARY_PATH").value_or("");
  for (const std::string_view folder : split(linker_path, ':')) add(folder);
  add_root(prefix / "cann");
  add_root(prefix / "ascend-toolkit/latest");
  for (const fs::path& root : numbered_entries(prefix, "cann-")) add_root(root);
  for (const fs::path& root : numbered_entries(prefix / "ascend-toolkit", "")) add_root(root);
  return folders;
}

// It is in the root from CANN 8.5, and beside the root before.
std::string set_env_script(fs::path folder) {
  constexpr int kDepth = 3;
  std::error_code ignored;
  for (int level = 0; level < kDepth; ++level) {
    folder = folder.parent_path();
    if (fs::exists(folder / "set_env.sh", ignored)) return folder / "set_env.sh";
  }
  return "CANN's set_env.sh";
}

}  // namespace

Result<fs::path> find_installed(const fs::path& prefix) {
  std::string tried;
  for (const fs::path& folder : library_folders(prefix)) {
    std::error_code ignored;
    fs::path library = folder / kLibraryName;
    const bool exists = fs::is_regular_file(library, ignored);
    if (exists && !is_stub(library)) return library;
    tried += fmt::format("{}{}{}", tried.empty() ? "" : ", ", folder.native(),
                         exists ? " (a link stub)" : "");
  }
  return fail(ErrorCode::Device, "cannot find CANN: set ASCEND_HOME_PATH; there is no {} in {}",
              kLibraryName, tried);
}

Result<Library> load_library(const fs::path& prefix) {
  if (const auto loaded = loaded_library(kLibraryName)) return Library::load(*loaded);
  NPUKIT_ASSIGN(const fs::path path, find_installed(prefix));
  std::vector<fs::path> folders = driver_folders(prefix);
  folders.insert(folders.begin(), path.parent_path());
  auto library = Library::load(path, folders);
  if (!library) {
    library.error().message +=
        fmt::format("; check that the Ascend driver is installed, and source {}",
                    set_env_script(path.parent_path()));
  }
  return library;
}

std::vector<fs::path> driver_folders(const fs::path& prefix) {
  const fs::path base = prefix / "driver/lib64";
  return {base / "driver", base / "common", base};
}

}  // namespace npukit::device::ascend
