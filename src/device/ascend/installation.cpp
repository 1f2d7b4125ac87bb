#include "device/ascend/installation.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/log.h"
#include "base/size.h"
#include "base/text.h"
#include "base/text_reader.h"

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
  for (const fs::path& folder : linker_folders()) add(folder);
  add_root(prefix / "cann");
  add_root(prefix / "ascend-toolkit/latest");
  for (const fs::path& root : numbered_entries(prefix, "cann-")) add_root(root);
  for (const fs::path& root : numbered_entries(prefix / "ascend-toolkit", "")) add_root(root);
  return folders;
}

// The nearest entry called `name` in one of the folders that enclose the library's own.
std::optional<fs::path> find_above(const fs::path& library, const fs::path& name) {
  constexpr int kDepth = 4;  // PREFIX/ascend-toolkit/VERSION/ARCH-linux/lib64
  fs::path folder = library.parent_path();
  std::error_code ignored;
  for (int level = 0; level < kDepth; ++level) {
    folder = folder.parent_path();
    if (fs::exists(folder / name, ignored)) return folder / name;
  }
  return std::nullopt;
}

// From the installers' KEY=VALUE files.
std::optional<std::string> setting_in(const fs::path& file, std::string_view key) {
  std::string text = decode_if_marked(read_file(file, 64 * kKiB).value_or(""), file).value_or("");
  std::ranges::replace(text, '\r', '\n');
  for (const std::string_view line : split(text, '\n')) {
    const auto equals = line.find('=');
    if (equals == std::string_view::npos || trim(line.substr(0, equals)) != key) continue;
    if (const auto value = trim(line.substr(equals + 1)); !value.empty()) return std::string(value);
  }
  return std::nullopt;
}

// CANN opens these by name while it runs, which works only if they are loaded or on the path.
void preload(std::span<const fs::path> folders) {
  for (const char* name : {"libc_sec.so", "libascend_hal.so", "libdrvproxy.so"}) {
    const bool present = std::ranges::any_of(folders, [&](const fs::path& folder) {
      std::error_code ignored;
      return fs::exists(folder / name, ignored) && !is_stub(folder / name);
    });
    if (!present) continue;
    if (const auto library = Library::load(name, folders); !library) {
      log(LogLevel::Debug, "{}", library.error().message);
    }
  }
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
  const std::vector<fs::path> folders = dependency_folders(path, prefix);
  preload(folders);
  auto library = Library::load(path, folders);
  if (!library) {
    library.error().message += fmt::format(
        "; check that the Ascend driver is installed, and source {}", set_env_script(path));
  }
  return library;
}

std::vector<fs::path> driver_folders(const fs::path& prefix) {
  const fs::path base = driver_root(prefix) / "lib64";
  return {base / "driver", base / "common", base};
}

std::vector<fs::path> dependency_folders(const fs::path& library, const fs::path& prefix) {
  const fs::path own = library.parent_path();
  std::vector<fs::path> folders = {own};
  std::error_code error;
  if (const fs::path real = fs::canonical(library, error); !error) {
    folders.push_back(real.parent_path());
  }
  const fs::path above = own.parent_path();
  folders.push_back(above.filename() == architecture_folder()
                        ? above.parent_path() / "lib64"
                        : above / architecture_folder() / "lib64");
  std::ranges::copy(driver_folders(prefix), std::back_inserter(folders));
  return folders;
}

fs::path driver_root(const fs::path& prefix) {
  std::error_code ignored;
  for (const auto& parent : {std::optional(prefix.native()),
                             setting_in("/etc/ascend_install.info", "Driver_Install_Path_Param"),
                             environment("ASCEND_HOME")}) {
    if (parent && fs::exists(*parent + "/driver/lib64", ignored))
      return fs::path(*parent) / "driver";
  }
  const auto toolkit = find_installed(prefix);
  const auto beside = toolkit ? find_above(*toolkit, "driver/lib64") : std::nullopt;
  return beside ? beside->parent_path() : prefix / "driver";
}

// It is in the root from CANN 8.5, and beside the root before.
std::string set_env_script(const fs::path& library) {
  return find_above(library, "set_env.sh").value_or("CANN's set_env.sh");
}

std::optional<std::string> toolkit_version(const fs::path& library) {
  const fs::path record = fs::path(architecture_folder()) / "ascend_toolkit_install.info";
  for (const auto& [file, key] : {std::pair(record, "version"),
                                  {"runtime/version.info", "version_dir"},
                                  {"share/info/runtime/version.info", "Version"}}) {
    const auto path = find_above(library, file);
    if (auto version = path ? setting_in(*path, key) : std::nullopt) return version;
  }
  return std::nullopt;
}

std::optional<std::string> driver_version(const fs::path& prefix) {
  const fs::path file = driver_root(prefix) / "version.info";
  const auto package = setting_in(file, "package_version");
  return package ? package : setting_in(file, "Version");
}

}  // namespace npukit::device::ascend
