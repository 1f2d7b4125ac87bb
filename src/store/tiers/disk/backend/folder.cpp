#include "store/tiers/disk/backend/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "base/errors.h"
#include "base/log.h"
#include "store/tiers/disk/backend/migration.h"
#include "topology/files.h"

namespace npukit::store::disk {
namespace {

constexpr const char* kLockName = "npukit.lock";
constexpr std::array<std::uint64_t, 2> kStateCopies{1, 2};

// Some file systems accept O_DIRECT on opening, and refuse it only on use.
bool stop_direct_io(const FileDescriptor& file) {
  const int flags = fcntl(file.get(), F_GETFL);
  return flags >= 0 && (flags & O_DIRECT) != 0 &&
         fcntl(file.get(), F_SETFL, flags & ~O_DIRECT) == 0;
}

template <typename Call>
IoResult transfer(Call call, const FileDescriptor& file, std::span<iovec> parts,
                  std::uint64_t offset) {
  IoResult moved;
  std::size_t done = 0;  // It counts within the first part.
  while (true) {
    while (!parts.empty() && done >= parts.front().iov_len) {
      done -= parts.front().iov_len;
      parts = parts.subspan(1);
    }
    if (parts.empty()) return moved;
    parts.front() = {static_cast<char*>(parts.front().iov_base) + done,
                     parts.front().iov_len - done};
    const ssize_t count = call(file.get(), parts.data(),
                               static_cast<int>(std::min<std::size_t>(parts.size(), IOV_MAX)),
                               static_cast<off_t>(offset + moved.bytes));
    if (count == 0) return moved;
    if (const int error = errno; count < 0 && error != EINTR) {
      const bool refused = error == EINVAL || error == EFAULT;
      if (!refused || !stop_direct_io(file)) return {moved.bytes, error};
    }
    done = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
    moved.bytes += done;
  }
}

std::filesystem::path nearest_existing(std::filesystem::path path) {
  while (path.has_relative_path() && access(path.c_str(), F_OK) != 0) path = path.parent_path();
  return path;
}

// Returns what the tier could use at this path, once the values that are there have been deleted.
std::uint64_t space_at(const std::string& path) {
  std::error_code error;
  std::uint64_t bytes = std::filesystem::space(nearest_existing(path), error).available;
  if (error) return 0;
  for (std::filesystem::directory_iterator file(path, error), end; file != end;
       file.increment(error)) {
    struct stat status{};
    if (parse_file_name(file->path().filename().native()) &&
        lstat(file->path().c_str(), &status) == 0) {
      bytes += static_cast<std::uint64_t>(status.st_blocks) * 512;
    }
  }
  return bytes;
}

bool is_same_file(int descriptor, const struct stat& named) {
  struct stat opened{};
  return fstat(descriptor, &opened) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

}  // namespace

IoResult read_at(const FileDescriptor& file, std::vector<iovec> parts, std::uint64_t offset) {
  return transfer(preadv, file, parts, offset);
}

IoResult write_at(const FileDescriptor& file, std::vector<iovec> parts, std::uint64_t offset) {
  std::uint64_t size = 0;
  for (const iovec& part : parts) size += part.iov_len;
  IoResult moved = transfer(pwritev, file, parts, offset);
  if (moved.bytes < size && moved.error == 0) moved.error = EIO;
  return moved;
}

std::string read_records(const FileDescriptor& file, std::size_t slots) {
  std::string bytes(slots * kRecordBytes, '\0');
  for (std::uint64_t at = 0; at < bytes.size();) {
    const IoResult moved = read_at(file, {{&bytes[at], bytes.size() - at}}, at);
    if (moved.error == 0) break;
    at = padded(at + moved.bytes + 1);
  }
  return bytes;
}

Result<std::unique_ptr<Folder>> Folder::open(const std::string& path, bool direct) {
  auto folder = std::make_unique<Folder>();
  // The path is used again later, when the process may have changed its directory.
  std::error_code error;
  folder->path_ = std::filesystem::absolute(path, error);
  if (error) return fail_errno(error.value(), "find folder " + path);
  folder->direct_ = direct;
  NPUKIT_TRY(folder->open_and_lock());
  NPUKIT_TRY(migrate_folder(*folder));
  NPUKIT_TRY(folder->load_state());
  return folder;
}

Status Folder::open_and_lock() {
  NPUKIT_TRY(topology::make_folders(path_, 0700));
  FileDescriptor opened(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (const int error = errno; !opened) return fail_errno(error, "open folder " + path_);
  {
    const std::scoped_lock lock(directory_mutex_);
    directory_ = std::move(opened);
  }
  NPUKIT_TRY(list());  // A folder that is refused stays as it is.
  return lock();
}

bool Folder::is_at_path() const {
  struct stat named{};
  if (stat(path_.c_str(), &named) == 0) return is_same_file(directory_.get(), named);
  // Other errors may pass, and say nothing of what is there.
  return errno != ENOENT && errno != ENOTDIR;
}

bool Folder::path_is_on_own_file_system() const {
  struct stat named{};
  struct stat opened{};
  return stat(nearest_existing(path_).c_str(), &named) == 0 &&
         fstat(directory_.get(), &opened) == 0 && named.st_dev == opened.st_dev;
}

bool Folder::has_lock() const {
  struct stat named{};
  if (fstatat(directory_.get(), kLockName, &named, AT_SYMLINK_NOFOLLOW) != 0)
    return errno != ENOENT;
  return is_same_file(lock_.get(), named);
}

bool Folder::has_own_files() const {
  return has_lock() && std::ranges::none_of(kStateCopies, [this](std::uint64_t copy) {
           return faccessat(directory_.get(), to_string({FileKind::State, copy}).c_str(), F_OK,
                            0) != 0 &&
                  errno == ENOENT;
         });
}

Status Folder::renew_own_files() {
  if (!has_lock()) NPUKIT_TRY(lock());
  const std::scoped_lock lock(state_mutex_);
  return write_states();
}

void Folder::close() {
  const std::scoped_lock lock(state_mutex_, directory_mutex_);
  is_locked_ = false;
  lock_ = {};
  directory_.close();
}

Status Folder::reopen(std::uint64_t bytes_needed) {
  if (const std::uint64_t space = space_at(path_); space < bytes_needed) {
    return fail(ErrorCode::NoSpace,
                "the disk folder {} has gone, and the file system in its place has {} free of the "
                "{} that it needs",
                path_, format_size(space), format_size(bytes_needed));
  }
  const auto take_over = [this]() -> Status {
    NPUKIT_TRY(open_and_lock());
    NPUKIT_ASSIGN(const std::vector<FileName> names, list());
    for (const FileName name : names) NPUKIT_TRY(remove(name));
    return renew_own_files();
  };
  Status opened = take_over();
  if (!opened) close();
  return opened;
}

// The lock ends with this process, whatever it has forked.
Status Folder::lock() {
  lock_ = ParentDescriptor::for_locks([this] {
    return openat(directory_.get(), kLockName, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  });
  if (const int error = errno; !lock_) return fail_errno(error, "open " + path_ + "/" + kLockName);
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  is_locked_ = fcntl(lock_.get(), F_OFD_SETLK, &whole) == 0;
  if (is_locked_) return {};
  const int error = errno;
  if (error != EAGAIN && error != EACCES) return fail_errno(error, "lock folder " + path_);
  return fail(ErrorCode::Busy, "another agent is using the disk folder {}", path_);
}

Result<std::vector<FileName>> Folder::list() const {
  const std::shared_lock lock(directory_mutex_);
  const std::unique_ptr<DIR, int (*)(DIR*)> dir(opendir(path_.c_str()), closedir);
  if (const int error = errno; !dir) return fail_errno(error, "list folder " + path_);
  std::vector<FileName> names;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(dir.get());
    if (entry == nullptr) break;
    const std::string_view text = entry->d_name;
    struct stat status{};
    const auto version = version_in(text);
    if (!version || fstatat(directory_.get(), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode)) {
      continue;
    }
    const bool tier_file =
        text.ends_with(".keys") || text.ends_with(".values") || text.ends_with(".state");
    if (tier_file && *version > kFormatVersion) {
      return fail(
          ErrorCode::Incompatible,
          "the disk folder {} has format version {}, and this npukit reads versions 1 to {}", path_,
          *version, kFormatVersion);
    }
    const auto name = parse_file_name(text);
    if (!name) continue;
    if (status.st_uid != geteuid()) {
      return fail(ErrorCode::PermissionDenied, "{}/{} belongs to another user (uid {})", path_,
                  text, status.st_uid);
    }
    names.push_back(*name);
  }
  if (const int error = errno; error != 0) return fail_errno(error, "list folder " + path_);
  return names;
}

std::uint64_t Folder::free_bytes() const {
  struct statvfs status{};
  if (fstatvfs(directory_.get(), &status) != 0) return 0;
  return status.f_bavail * status.f_frsize;
}

Result<std::uint64_t> Folder::size_of(FileName name) const {
  const std::shared_lock lock(directory_mutex_);
  struct stat status{};
  if (fstatat(directory_.get(), to_string(name).c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
    return static_cast<std::uint64_t>(status.st_size);
  }
  if (errno == ENOENT) return 0;
  return failure(errno, "find", name);
}

FileDescriptor Folder::open_file(FileName name, int flags) const {
  const std::shared_lock lock(directory_mutex_);
  if (!is_locked_) {
    errno = ENOENT;
    return FileDescriptor();
  }
  FileDescriptor file(
      openat(directory_.get(), to_string(name).c_str(), flags | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (file && name.kind == FileKind::Values && direct_.load(std::memory_order_relaxed) &&
      fcntl(file.get(), F_SETFL, O_DIRECT) != 0) {
    direct_.store(false, std::memory_order_relaxed);
  }
  return file;
}

void Folder::uncache(const FileDescriptor& file, std::uint64_t offset, std::uint64_t size) const {
  if ((fcntl(file.get(), F_GETFL) & O_DIRECT) != 0) return;
  // The kernel drops only whole pages, which may be larger than our blocks.
  const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  posix_fadvise(file.get(), static_cast<off_t>(offset - offset % page),
                static_cast<off_t>(round_up(offset % page + size, page)), POSIX_FADV_DONTNEED);
}

Status Folder::remove(FileName name) const {
  if (!is_open()) return {};
  if (unlinkat(directory_.get(), to_string(name).c_str(), 0) == 0 || errno == ENOENT) return {};
  return failure(errno, "delete", name);
}

Status Folder::rename(FileName from, FileName to) const {
  const int folder = directory_.get();
  if (renameat(folder, to_string(from).c_str(), folder, to_string(to).c_str()) == 0) return {};
  return errno == ENOENT ? Status{} : failure(errno, "rename", from);
}

Status Folder::sync() const {
  if (!is_open() || fsync(directory_.get()) == 0 || errno == EINVAL) return {};
  const int error = errno;
  return fail_errno(error, "sync folder " + path_);
}

Failure Folder::failure(int error, std::string_view action, FileName name) const {
  Failure failed = fail_errno(error, fmt::format("{} {}/{}", action, path_, to_string(name)));
  if (error == ENOSPC || error == EDQUOT || error == EFBIG)
    failed.value().code = ErrorCode::NoSpace;
  return failed;
}

Status Folder::load_state() {
  std::array<std::optional<State>, kStateCopies.size()> found;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const FileName name{FileKind::State, kStateCopies[i]};
    const FileDescriptor file = open_file(name, O_RDONLY);
    if (!file && errno != ENOENT) return failure(errno, "open", name);
    if (file) found[i] = decode_state(read_all(file.get(), path_, kMaxStateBytes).value_or(""));
    if (found[i] && found[i]->sequence > state_.sequence) state_ = *found[i];
  }
  // Both copies are made now, so that a change needs no space on a disk that has filled up.
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == state_) continue;
    if (const Status written = write_state(kStateCopies[i]); !written) {
      log(LogLevel::Warning, "{}", written.error().message);
    }
  }
  return {};
}

Status Folder::write_state(std::uint64_t copy) const {
  const FileName name{FileKind::State, copy};
  const FileDescriptor file = open_file(name, O_WRONLY | O_CREAT);
  if (!file) return failure(errno, "open", name);
  const bool is_new = lseek(file.get(), 0, SEEK_END) == 0;
  std::string bytes = encode_state(state_);
  const IoResult moved = write_at(file, {{bytes.data(), bytes.size()}}, 0);
  if (moved.error != 0) return failure(moved.error, "write to", name);
  if (fdatasync(file.get()) != 0) return failure(errno, "sync", name);
  return is_new ? sync() : Status{};
}

Status Folder::write_states() {
  ++state_.sequence;
  for (const std::uint64_t copy : kStateCopies) {
    // A folder that is reopened gets the state then.
    if (is_locked_) NPUKIT_TRY(write_state(copy));
  }
  return {};
}

std::string Folder::state() const {
  const std::scoped_lock lock(state_mutex_);
  return state_.contents;
}

Status Folder::set_state(std::string contents) {
  const std::scoped_lock lock(state_mutex_);
  state_.contents = std::move(contents);
  return write_states();
}

}  // namespace npukit::store::disk
