#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/parent_only.h"
#include "store/tiers/disk/backend/format.h"

namespace npukit::store::disk {

// Says how far a read or a write came. A short read with no error met the end of the file.
struct IoResult {
  std::uint64_t bytes = 0;
  int error = 0;
};

IoResult read_at(const FileDescriptor& file, std::vector<iovec> parts, std::uint64_t offset);
IoResult write_at(const FileDescriptor& file, std::vector<iovec> parts, std::uint64_t offset);
// Reads a keys file. What cannot be read stays zero, which is no record.
std::string read_records(const FileDescriptor& file, std::size_t slots);

// It is thread-safe. Files are opened for each use, so a large disk needs no more descriptors than
// a small one, and a file that was deleted behind our back is noticed.
class Folder {
 public:
  static constexpr std::uint64_t kOwnBytes =
      2 * kBlockBytes;  // The state's two copies take about this.

  // Makes the folder if need be, and locks it.
  static Result<std::unique_ptr<Folder>> open(const std::string& path, bool direct);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] Result<std::vector<FileName>> list() const;
  [[nodiscard]] std::uint64_t free_bytes() const;

  // These are for one thread at a time. While it is closed, the folder has no files.
  [[nodiscard]] bool is_open() const { return static_cast<bool>(directory_); }
  // Returns false once the path names another folder, or none.
  [[nodiscard]] bool is_at_path() const;
  [[nodiscard]] bool path_is_on_own_file_system() const;
  // Tells whether its lock and state files are there.
  [[nodiscard]] bool has_own_files() const;
  // Fails with Busy if another agent has locked the folder meanwhile.
  Status renew_own_files();
  void close();
  // Opens whatever is at the path now, and deletes its values, which have missed removals. It makes
  // and changes nothing unless the file system has that much space.
  Status reopen(std::uint64_t bytes_needed);

  // A missing file has size 0.
  [[nodiscard]] Result<std::uint64_t> size_of(FileName name) const;
  // It sets errno if it fails. Values files are opened for direct I/O where that works.
  [[nodiscard]] FileDescriptor open_file(FileName name, int flags) const;
  // Takes a range of a values file out of the page cache, if it went through it.
  void uncache(const FileDescriptor& file, std::uint64_t offset, std::uint64_t size) const;
  // For these two, a missing file is no error. They are durable after sync().
  Status remove(FileName name) const;
  Status rename(FileName from, FileName to) const;
  Status sync() const;
  // The message is "cannot ACTION FILE: reason". A full disk is NoSpace.
  [[nodiscard]] tl::unexpected<Error> failure(int error, std::string_view action,
                                              FileName name) const;

  // The state files hold these bytes, which are durable once set.
  [[nodiscard]] std::string state() const;
  Status set_state(std::string contents);

 private:
  Status open_and_lock();
  Status lock();
  [[nodiscard]] bool has_lock() const;
  Status write_states();
  Status load_state();
  Status write_state(std::uint64_t copy) const;

  std::string path_;
  mutable std::shared_mutex directory_mutex_;  // It guards replacing the descriptor.
  FileDescriptor directory_;
  ParentDescriptor lock_;
  std::atomic<bool> is_locked_{false};
  mutable std::atomic<bool> direct_{true};
  mutable std::mutex state_mutex_;
  State state_;
};

}  // namespace npukit::store::disk
