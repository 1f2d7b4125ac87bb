#include "store/tiers/pool/memory/pool_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <thread>

#include "base/errors.h"
#include "base/interruption.h"
#include "store/core/clock.h"
#include "store/core/key.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {
namespace {

constexpr const char* kDirectory = "/dev/shm";
constexpr std::string_view kPrefix = "npukit-";
constexpr std::string_view kSuffix = ".pool";

// These bytes are locked, and need not exist.
constexpr off_t kLifeCycleByte = 0;
constexpr off_t kFirstSlotByte = 1024;

std::string path_of(const std::string& name) {
  return fmt::format("{}/{}{}{}", kDirectory, kPrefix, name, kSuffix);
}

bool set_lock(int descriptor, short type, off_t byte) {
  struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(descriptor, F_OFD_SETLK, &lock) == 0;
}

bool is_contended(int error) { return error == EAGAIN || error == EACCES || error == EINTR; }

// Returns one byte of the range that another descriptor has locked, or on an error the first.
std::optional<off_t> find_lock(int descriptor, off_t first, off_t end) {
  if (first >= end) return std::nullopt;
  struct flock lock{
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = end - first};
  if (fcntl(descriptor, F_OFD_GETLK, &lock) != 0) return first;
  if (lock.l_type == F_UNLCK) return std::nullopt;
  return std::max(first, lock.l_start);
}

std::uint32_t count_locks(int descriptor, off_t first, off_t end) {
  const auto byte = find_lock(descriptor, first, end);
  if (!byte) return 0;
  return 1 + count_locks(descriptor, first, *byte) + count_locks(descriptor, *byte + 1, end);
}

std::uint64_t checksum_of(const PoolRecord& record) {
  return XXH3_64bits(&record, offsetof(PoolRecord, checksum));
}

Result<ParentDescriptor> open_descriptor(const std::string& path, int flags) {
  auto file = ParentDescriptor::for_locks(
      [&] { return open(path.c_str(), flags | O_RDWR | O_CLOEXEC, 0600); });
  if (const int error = errno; !file) return fail_errno(error, "open " + path);
  return file;
}

Status check_owner(const std::string& name, const struct stat& status) {
  if (status.st_uid != geteuid()) {
    return fail(ErrorCode::PermissionDenied,
                "pool '{}' belongs to another user (uid {}): set NPUKIT_POOL to another name", name,
                status.st_uid);
  }
  if (!S_ISREG(status.st_mode) || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return fail(ErrorCode::PermissionDenied,
                "pool '{}' is refused: {} must be a plain file that only its owner can write", name,
                path_of(name));
  }
  return {};
}

}  // namespace

Result<PoolFile> PoolFile::open(const std::string& name) {
  const std::string path = path_of(name);
  auto file = open_descriptor(path, O_NOFOLLOW);
  struct stat status{};
  if (file ? fstat(file->get(), &status) == 0 : lstat(path.c_str(), &status) == 0) {
    NPUKIT_TRY(check_owner(name, status));
  }
  if (file) return PoolFile(name, std::move(*file));
  if (file.error().code != ErrorCode::NotFound) return Failure(file.error());
  return fail(ErrorCode::NotFound, "there is no pool named '{}'", name);
}

Result<PoolFile> PoolFile::open_locked(const std::string& name, std::chrono::milliseconds timeout) {
  for (;;) {
    NPUKIT_ASSIGN(PoolFile file, open(name));
    const Status locked = file.lock(timeout);
    if (locked) return file;
    if (locked.error().code != ErrorCode::NotFound) return Failure(locked.error());
  }
}

Result<PoolFile> PoolFile::create_locked(const std::string& name, const PoolRecord& record) {
  // Sandboxed kernels may lack O_TMPFILE, and a bare chroot /proc. There a kill leaves the draft.
  const bool has_proc = access("/proc/self/fd", X_OK) == 0;
  auto descriptor = open_descriptor(kDirectory, O_TMPFILE);
  const bool unnamed = descriptor && has_proc;
  const std::string draft = unnamed ? fmt::format("/proc/self/fd/{}", descriptor->get())
                                    : fmt::format("{}.{:x}", path_of(name), record.pool_id);
  if (!unnamed) descriptor = open_descriptor(draft, O_CREAT | O_EXCL);
  if (!descriptor) {
    return fail(ErrorCode::System, "cannot create pool '{}': {}", name, descriptor.error().message);
  }

  PoolFile file(name, std::move(*descriptor));
  Status status = file.write(record);
  crash_point("create: file drafted");
  if (status &&
      (fchmod(file.file_.get(), 0600) != 0 ||
       !set_lock(file.file_.get(), F_WRLCK, kLifeCycleByte) ||
       linkat(AT_FDCWD, draft.c_str(), AT_FDCWD, path_of(name).c_str(), AT_SYMLINK_FOLLOW) != 0)) {
    const int error = errno;
    status = fail_errno(error, "create " + path_of(name));
  }
  if (!unnamed) ::unlink(draft.c_str());
  NPUKIT_TRY(status);
  return file;
}

std::vector<std::string> PoolFile::names() {
  std::vector<std::string> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(kDirectory, ignored)) {
    const std::string file = entry.path().filename();
    if (file.starts_with(kPrefix) && file.ends_with(kSuffix)) {
      found.push_back(file.substr(kPrefix.size(), file.size() - kPrefix.size() - kSuffix.size()));
    }
  }
  return found;
}

std::uint64_t PoolFile::directory_device() {
  struct stat status{};
  return stat(kDirectory, &status) == 0 ? status.st_dev : 0;
}

std::string agent_socket_path(std::uint64_t pool_id) {
  return fmt::format("{}/npukit-{:016x}.socket", kDirectory, pool_id);
}

std::string PoolFile::path() const { return path_of(name_); }

Status PoolFile::lock(std::chrono::milliseconds timeout) const {
  const auto deadline = Clock::now() + timeout;
  for (std::chrono::microseconds pause{50}; !set_lock(file_.get(), F_WRLCK, kLifeCycleByte);) {
    if (const int error = errno; !is_contended(error)) return fail_errno(error, "lock " + path());
    if (Clock::now() >= deadline) {
      return fail(ErrorCode::Timeout,
                  "another process has been creating, joining or removing pool '{}' for over {} "
                  "ms; it may be stopped",
                  name_, timeout.count());
    }
    NPUKIT_TRY(InterruptScope::check());
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, std::chrono::microseconds{5000});
  }
  struct stat opened{};
  struct stat named{};
  if (fstat(file_.get(), &opened) == 0 && lstat(path().c_str(), &named) == 0 &&
      opened.st_ino == named.st_ino && opened.st_dev == named.st_dev) {
    return {};
  }
  unlock();
  return fail(ErrorCode::NotFound, "pool '{}' has been removed", name_);
}

void PoolFile::unlock() const { set_lock(file_.get(), F_UNLCK, kLifeCycleByte); }

Result<PoolRecord> PoolFile::read() const {
  PoolRecord record;
  const ssize_t count = pread(file_.get(), &record, sizeof record, 0);
  if (const int error = errno; count < 0) return fail_errno(error, "read " + path());
  const auto damaged = [&](std::string_view how) {
    return fail(ErrorCode::Corrupt,
                "pool '{0}' is damaged: {1} {2}. Remove it with `npukit store destroy --pool {0} "
                "--force`",
                name_, path(), how);
  };
  if (record.magic != PoolRecord::kMagic) return damaged("is not a pool file");
  if (record.version == 0 || record.version > kFormatVersion) {
    return fail(ErrorCode::Incompatible,
                "pool '{}' has format version {}, and this npukit knows only versions 1 to {}",
                name_, record.version, kFormatVersion);
  }
  if (count < static_cast<ssize_t>(sizeof record)) {
    return damaged(fmt::format("is truncated to {} bytes", count));
  }
  if (record.checksum != checksum_of(record)) return damaged("fails its checksum");
  return record;
}

Status PoolFile::write(PoolRecord record) const {
  record.checksum = checksum_of(record);
  if (pwrite(file_.get(), &record, sizeof record, 0) == sizeof record) return {};
  const int error = errno;
  return fail_errno(error, "write " + path());
}

void PoolFile::unlink() const { ::unlink(path().c_str()); }

Result<std::uint32_t> PoolFile::free_slot() const {
  for (std::uint32_t slot = 0; slot < kMaxClients; ++slot) {
    if (!slot_is_taken(slot)) return slot;
  }
  return fail(ErrorCode::Busy, "pool '{}' already has {} clients, which is the most it can have",
              name_, kMaxClients);
}

Status PoolFile::take_slot(std::uint32_t slot) const {
  if (set_lock(file_.get(), F_WRLCK, kFirstSlotByte + slot)) return {};
  const int error = errno;
  return fail_errno(error, "lock " + path());
}

void PoolFile::release_slot(std::uint32_t slot) const {
  set_lock(file_.get(), F_UNLCK, kFirstSlotByte + slot);
}

bool PoolFile::slot_is_taken(std::uint32_t slot) const {
  return find_lock(file_.get(), kFirstSlotByte + slot, kFirstSlotByte + slot + 1).has_value();
}

std::uint32_t PoolFile::other_clients() const {
  return count_locks(file_.get(), kFirstSlotByte, kFirstSlotByte + kMaxClients);
}

}  // namespace npukit::store
