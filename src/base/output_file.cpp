#include "base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <tuple>

namespace npukit {
namespace {

Failure already_there(const std::string& path) {
  return fail(ErrorCode::AlreadyExists, "{} exists already: pass --force to replace it", path);
}

// A link stays, and the file that it names is written, even if that is not there yet.
std::filesystem::path final_target(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code no_link;
  for (int links = 0; links < kMaxLinks; ++links) {
    const auto next = std::filesystem::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

// Only root may give a file away. If not even the group can be kept, the new group gets no rights.
void inherit_rights(int file, const std::string& predecessor) {
  struct stat old{};
  if (::stat(predecessor.c_str(), &old) != 0) return;
  const bool has_group = ::fchown(file, old.st_uid, old.st_gid) == 0 ||
                         ::fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
  std::ignore = ::fchmod(file, old.st_mode & (has_group ? 0777 : 0707));
}

}  // namespace

Status OutputFile::check_target(const std::string& path, bool replace) {
  if (path.empty()) return fail(ErrorCode::InvalidArgument, "the output has no name");
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return {};
  if (::stat(path.c_str(), &status) != 0) {
    // The kernel refuses to follow a loop, or a stranger's link in a folder such as /tmp.
    if (const int error = errno; error != ENOENT) return fail_errno(error, "write " + path);
  } else if (!S_ISREG(status.st_mode)) {
    return fail(ErrorCode::InvalidArgument, "cannot write {}: it is not a regular file", path);
  }
  if (!replace) return already_there(path);
  return {};
}

Result<std::unique_ptr<OutputFile>> OutputFile::create(const std::string& path, bool replace,
                                                       unsigned new_mode) {
  NPUKIT_TRY(check_target(path, replace));
  const std::filesystem::path target = replace ? final_target(path) : std::filesystem::path(path);
  std::random_device random;
  // Absolute, so that SQLite cannot take it for a URI.
  std::string temporary = std::filesystem::absolute(target).replace_filename(
      fmt::format(".npukit-{:08x}{:08x}.part", random(), random()));
  // The file that it replaces may be private.
  const mode_t mode = ::access(target.c_str(), F_OK) == 0 ? 0600 : new_mode;
  FileDescriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) return fail_errno(errno, "create " + path);
  return std::make_unique<OutputFile>(target, std::move(temporary), std::move(file), replace);
}

OutputFile::OutputFile(std::string path, std::string temporary, FileDescriptor file, bool replace)
    : path_(std::move(path)),
      temporary_(std::move(temporary)),
      file_(std::move(file)),
      replace_(replace) {}

void OutputFile::flush() {
  if (status_) status_ = write_all(file_.get(), path_, buffer_);
  buffer_.clear();
}

Status OutputFile::finish() {
  if (!file_) return status_;
  flush();
  if (replace_) inherit_rights(file_.get(), path_);
  if (status_ && ::fdatasync(file_.get()) != 0) status_ = fail_errno(errno, "write " + path_);
  file_.close();
  buffer_.shrink_to_fit();
  return status_;
}

Status OutputFile::commit() {
  NPUKIT_TRY(finish());
  if (!replace_) {
    // Unlike a rename, a link cannot replace a file that appeared in the meantime.
    if (::link(temporary_path().c_str(), path_.c_str()) == 0) return {};
    if (errno == EEXIST) return already_there(path_);
    NPUKIT_TRY(check_target(path_, false));  // This file system has no links.
  }
  if (::rename(temporary_path().c_str(), path_.c_str()) != 0)
    return fail_errno(errno, "create " + path_);
  return {};
}

}  // namespace npukit
