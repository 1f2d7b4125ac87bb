#include "device/library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/environment.h"
#include "base/errors.h"
#include "base/text.h"
#include "device/elf.h"

namespace npukit::device {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_loaded(const std::string& name) {
  void* const handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

// Left to itself, the dynamic linker takes each dependency from the first folder of LD_LIBRARY_PATH
// that has it, be that a stub or another release. So we choose them, and load them by their paths,
// deepest first. The linker then finds them by their sonames.
class Dependencies {
 public:
  // `library` marks installations: a folder with another file of that name is another one.
  Dependencies(fs::path library, std::span<const fs::path> folders)
      : library_(std::move(library)), folders_(folders) {}

  // Nothing if the name is left to the dynamic linker.
  [[nodiscard]] std::optional<fs::path> choose(const std::string& name) const {
    for (const fs::path& folder : folders_) {
      if (is_file(folder / name) && !is_stub(folder / name)) return folder / name;
    }
    for (const fs::path& folder : linker_folders_) {
      if (is_file(folder / name) && objection_to(folder / name).empty()) return folder / name;
    }
    return std::nullopt;
  }

  Status load_those_of(const fs::path& dependant) {
    for (const std::string& name : needed_libraries(dependant)) {
      if (!seen_.insert(name).second || is_loaded(name)) continue;
      std::string reason = fmt::format("it needs {}", name);
      if (const auto path = choose(name)) {
        NPUKIT_TRY(load_those_of(*path));
        if (dlopen(path->c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) continue;
        // It may yet load along with its dependant, whose symbols it may use.
        reason = dlerror();
        if (first_failure_.empty()) first_failure_ = reason;
      }
      const auto first = std::ranges::find_if(
          linker_folders_, [&](const fs::path& folder) { return is_file(folder / name); });
      if (first == linker_folders_.end() || objection_to(*first / name).empty()) continue;
      return fail(ErrorCode::Device, "cannot load {}: {}, and {} is {}", dependant.native(), reason,
                  (*first / name).native(), objection_to(*first / name));
    }
    return {};
  }

  // The root cause, where the linker would blame a library that we had found.
  [[nodiscard]] const std::string& first_failure() const { return first_failure_; }

 private:
  [[nodiscard]] std::string_view objection_to(const fs::path& file) const {
    if (is_stub(file)) return "a link stub";
    const fs::path marker = file.parent_path() / library_.filename();
    std::error_code ignored;
    const bool foreign =
        library_.has_parent_path() && is_file(marker) && !fs::equivalent(marker, library_, ignored);
    return foreign ? "part of another installation" : "";
  }

  const fs::path library_;
  const std::span<const fs::path> folders_;
  const std::vector<fs::path> linker_folders_ = linker_folders();
  std::set<std::string> seen_;
  std::string first_failure_;
};

}  // namespace

Result<Library> Library::load(const std::string& path, std::span<const fs::path> folders) {
  const bool to_be_found = path.find('/') == std::string::npos && !is_loaded(path);
  const std::string file =
      to_be_found ? Dependencies(path, folders).choose(path).value_or(path).native() : path;
  Dependencies dependencies(file, folders);
  if (file.find('/') != std::string::npos) {
    NPUKIT_TRY(dependencies.load_those_of(file));
  } else if (to_be_found) {
    // The dynamic linker would take the stub that we have passed over.
    for (const fs::path& folder : linker_folders()) {
      if (!is_file(folder / file) || !is_stub(folder / file)) continue;
      return fail(ErrorCode::Device,
                  "cannot load {}: {} is a link stub, so take its folder out of LD_LIBRARY_PATH",
                  file, (folder / file).native());
    }
  }
  if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return Library(handle, file);
  const std::string& cause = dependencies.first_failure();
  return fail(ErrorCode::Device, "cannot load {}: {}", file, cause.empty() ? dlerror() : cause);
}

std::vector<fs::path> linker_folders() {
  const std::string variable = environment("LD_LIBRARY_PATH").value_or("");
  const auto folders = split(variable, ':');
  return {folders.begin(), folders.end()};
}

void* Library::find(const char* name) const { return dlsym(handle_, name); }

Status Library::lacks(const char* name) const {
  return fail(ErrorCode::Device, "{} lacks the call {}", path_, name);
}

bool is_stub(const fs::path& library) {
  // The deepest are devlib/linux/ARCH/ and stub/linux/ARCH/.
  constexpr int kDepth = 3;
  std::error_code error;
  fs::path path = fs::canonical(library, error);
  if (error) path = library;
  for (int level = 0; level < kDepth; ++level) {
    path = path.parent_path();
    const fs::path folder = path.filename();
    if (folder == "stub" || folder == "stubs" || folder == "devlib") return true;
  }
  return false;
}

std::optional<std::string> loaded_library(std::string_view name) {
  std::vector<fs::path> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &paths);
  for (const fs::path& path : paths) {
    if (path.filename().native().starts_with(name) && !is_stub(path)) return path;
  }
  return std::nullopt;
}

std::vector<fs::path> numbered_entries(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(prefix) && name[prefix.size()] >= '0' && name[prefix.size()] <= '9') {
      entries.push_back(entry->path());
    }
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) > 0;
  });
  return entries;
}

}  // namespace npukit::device
