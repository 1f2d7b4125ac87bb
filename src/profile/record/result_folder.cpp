#include "profile/record/result_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/environment.h"
#include "base/errors.h"
#include "base/log.h"

namespace npukit::profile {
namespace {

namespace fs = std::filesystem;

bool contains(const fs::path& folder, const fs::path& inner) {
  std::error_code ignored;
  return (fs::weakly_canonical(inner, ignored) / "").native().starts_with((folder / "").native());
}

Status set_aside(const fs::path& folder, mode_t mode) {
  const bool is_shared = (mode & S_ISVTX) != 0;  // As /tmp is.
  if (is_shared || contains(folder, ".") || contains(folder, environment("HOME").value_or("."))) {
    return fail(
        ErrorCode::InvalidArgument,
        "{0} is in use for other things: give the results a folder of their own, such as {1}",
        folder.native(), (folder / "profile").native());
  }
  for (int number = 1;; ++number) {
    // mkdir claims the name atomically, and rename may replace an empty folder.
    const std::string aside = fmt::format("{}.{}", folder.native(), number);
    if (mkdir(aside.c_str(), S_IRWXU) != 0) {
      if (const int error = errno; error != EEXIST) return fail_errno(error, "create " + aside);
      continue;
    }
    if (rename(folder.c_str(), aside.c_str()) == 0) {
      log(LogLevel::Info, "earlier results are now in {}", aside);
      return {};
    }
    const int error = errno;
    rmdir(aside.c_str());
    return fail_errno(
        error, fmt::format("rename the earlier results in {} to {}", folder.native(), aside));
  }
}

// A file system without locks counts as one where nobody else holds any.
bool lock_alone(const FileDescriptor& folder) {
  return flock(folder.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool is_at(const struct stat& opened, const fs::path& path) {
  struct stat named{};
  return stat(path.c_str(), &named) == 0 && named.st_ino == opened.st_ino;
}

}  // namespace

Result<ResultFolder> ResultFolder::claim(const fs::path& path) {
  if (path.empty()) return fail(ErrorCode::InvalidArgument, "the result path is empty");
  std::error_code error;
  fs::path folder = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) return fail_errno(error.value(), "use " + path.native());
  if (!folder.has_filename()) folder = folder.parent_path();

  for (;;) {
    fs::create_directories(folder.parent_path(), error);
    // CANN refuses a folder that others can write to.
    if (mkdir(folder.c_str(), S_IRWXU | S_IRGRP | S_IXGRP) != 0 && errno != EEXIST) {
      const int cause = error ? error.value() : errno;
      return fail_errno(cause, "create " + folder.native());
    }
    FileDescriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    struct stat opened{};
    if (!lock || fstat(lock.get(), &opened) != 0) {
      const int cause = errno;
      if (cause == ENOENT && !fs::is_symlink(folder, error)) continue;  // Just set aside.
      return fail_errno(cause, "record to " + folder.native());
    }
    if (lock_alone(lock) && is_at(opened, folder) && !fs::is_empty(folder, error)) {
      NPUKIT_TRY(set_aside(folder, opened.st_mode));
      continue;
    }
    while (flock(lock.get(), LOCK_SH) != 0 && errno == EINTR) {
    }
    if (is_at(opened, folder)) return ResultFolder(folder, std::move(lock));
  }
}

bool ResultFolder::leave() {
  if (!lock_) return false;
  flock(lock_.get(), LOCK_UN);
  const bool last = lock_alone(lock_);
  if (last) rmdir(path_.c_str());
  // Closing is not enough: a forked child may hold the descriptor too.
  flock(lock_.get(), LOCK_UN);
  lock_.close();
  return last;
}

}  // namespace npukit::profile
