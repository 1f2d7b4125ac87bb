#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/size.h"
#include "store/core/backend.h"
#include "store/core/digest.h"

namespace npukit::store {

struct DiskOptions {
  std::string folder;
  std::uint64_t bytes = 0;  // Its files take at most this much.
  // It is called when a key comes onto the disk, with its size, or leaves it, and for every key
  // found on opening. Calls for one key come in order. It must not call the DiskBackend.
  std::function<void(const Digest& key, std::optional<std::uint64_t> size)> changed;
  // Lists the memory's keys, which are written again when the disk has lost files.
  std::function<std::vector<std::string>()> keys_in_memory;
  // Values wait for the disk in this much memory. One above a quarter of it stays pinned instead.
  std::uint64_t staging_bytes = 512 * kMiB;
  // Held values that do not fit in the pool get this much memory. Past it, hold() reports misses.
  std::uint64_t overflow_bytes = 4 * kGiB;
  bool direct = true;  // It bypasses the page cache, where the file system can.
};

struct DiskStats {
  std::uint64_t objects = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t capacity_bytes = 0;
  std::uint64_t queued = 0;  // These values are still to be written.
  // These count from opening.
  std::uint64_t writes = 0;
  std::uint64_t written_bytes = 0;
  std::uint64_t reads = 0;
  std::uint64_t read_bytes = 0;
  std::uint64_t missed = 0;   // These values left memory before the disk could take them.
  std::uint64_t damaged = 0;  // These values had a wrong checksum or a short file.
  std::uint64_t write_errors = 0;
  std::uint64_t losses = 0;  // It counts the times that the folder or its files were found gone.
  DiskState state = DiskState::None;
};

// Puts a folder behind the pool's memory, and answers from memory first. hold() and
// Action::Prefetch bring a value back into memory; if it does not fit, hold() keeps it in a buffer.
// Action::Evict returns when the value has been found whole on disk, and has then removed it from
// memory. Action::Remove and Action::Clear are durable when they return, and win over any write or
// read in progress. The other calls and actions go to the memory.
class DiskBackend : public Backend {
 public:
  // Fails with Busy if another agent has the folder. The memory must outlive the backend, whose
  // destructor first spends a few seconds at most on what is still queued.
  static Result<std::unique_ptr<DiskBackend>> open(DiskOptions options, Backend& memory);
  static Status check_size(std::uint64_t bytes);

  // The memory has this value now. It never blocks.
  virtual void stored(std::string key, std::uint64_t size, std::uint64_t serial) = 0;
  // Durably drops the disk's copies of these keys, or of all, and leaves the memory alone.
  virtual Status forget(std::span<const Digest> keys) = 0;
  virtual Status forget_all() = 0;

  // Returns the cluster's epoch that the files belong to, or 0 if none was ever set.
  [[nodiscard]] virtual std::uint64_t epoch() const = 0;
  virtual Status set_epoch(std::uint64_t epoch) = 0;
  [[nodiscard]] virtual DiskStats stats() const = 0;
};

}  // namespace npukit::store
