// The disk tier's folder: its lock, its files and its epoch.
#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/parent_only.h"
#include "store/disk/format.h"

namespace npukit::store::disk {

// How far a read or a write came. A short read with no error met the end of the file.
struct Moved {
  std::uint64_t bytes = 0;
  int error = 0;
};

Moved read_at(const FileDescriptor& file, std::vector<iovec> parts, std::uint64_t offset);
Moved write_at(const FileDescriptor& file, std::vector<iovec> parts, std::uint64_t offset);

// Thread-safe. Files are opened for each use, so a large disk needs no more descriptors than a
// small one, and a file that was deleted behind our back is noticed.
class Folder {
 public:
  static constexpr std::uint64_t kOwnBytes = 2 * kBlockBytes;  // The copies of the state.

  // Makes the folder if need be, and locks it.
  static Result<std::unique_ptr<Folder>> open(const std::string& path, bool direct);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] Result<std::vector<FileName>> list() const;
  [[nodiscard]] std::uint64_t free_bytes() const;

  // It sets errno if it fails. Values files are opened for direct I/O where that works.
  [[nodiscard]] FileDescriptor open_file(FileName name, int flags) const;
  // Takes a range of a values file out of the page cache, if it went through it.
  void uncache(const FileDescriptor& file, std::uint64_t offset, std::uint64_t size) const;
  // A missing file is no error. It is durable after sync().
  Status remove(FileName name) const;
  Status sync() const;
  // "cannot ACTION FILE: reason". A full disk is NoSpace.
  [[nodiscard]] tl::unexpected<Error> failure(int error, std::string_view action,
                                              FileName name) const;

  [[nodiscard]] std::uint64_t epoch() const { return epoch_.load(); }
  Status set_epoch(std::uint64_t epoch);

 private:
  Status lock();
  Status load_state();
  Status write_state(std::uint64_t copy, const State& state) const;

  std::string path_;
  FileDescriptor directory_;
  ParentDescriptor lock_;
  mutable std::atomic<bool> direct_{true};
  std::mutex state_mutex_;
  std::uint64_t sequence_ = 0;
  std::atomic<std::uint64_t> epoch_{0};
};

}  // namespace npukit::store::disk
