#include "device/library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/errors.h"

namespace npukit::device {
namespace {

namespace fs = std::filesystem;

// The linker names one missing dependency at a time, as "libx.so: cannot open ...". Once that is
// loaded by its path, it is found by its soname.
Result<void*> open_with_dependencies(const std::string& path, std::span<const fs::path> folders,
                                     std::set<std::string>& tried) {
  for (;;) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
    const std::string reason = dlerror();
    const std::string missing = reason.substr(0, reason.find(':'));
    const auto folder = std::ranges::find_if(folders, [&](const fs::path& candidate) {
      std::error_code ignored;
      return fs::is_regular_file(candidate / missing, ignored) && !is_stub(candidate / missing);
    });
    if (missing.find('/') != std::string::npos || folder == folders.end() ||
        !tried.insert(missing).second) {
      return fail(ErrorCode::Device, "cannot load {}: {}", path, reason);
    }
    if (missing == path) return open_with_dependencies(*folder / missing, folders, tried);
    NPUKIT_TRY(open_with_dependencies(*folder / missing, folders, tried));
  }
}

}  // namespace

Result<Library> Library::load(const std::string& path, std::span<const fs::path> folders) {
  std::set<std::string> tried;
  NPUKIT_ASSIGN(void* const handle, open_with_dependencies(path, folders, tried));
  return Library(handle, path);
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
