// A pool's memory with a folder behind it.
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
  std::uint64_t bytes = 0;  // The most that its files take.
  // A key came onto the disk, with this size, or left it. It is called for every key found on
  // opening too. Calls for one key come in order. It must not call the DiskBackend.
  std::function<void(const Digest& key, std::optional<std::uint64_t> size)> changed;
  // Lists the memory's keys, which are written again when the disk has lost files.
  std::function<std::vector<std::string>()> keys_in_memory;
  // Memory for values on their way to the disk. One above a quarter of it stays pinned instead.
  std::uint64_t staging_bytes = 512 * kMiB;
  // Memory for held values that the pool has no room for. Past it, hold() reports misses.
  std::uint64_t overflow_bytes = 4 * kGiB;
  bool direct = true;  // Bypass the page cache, where the file system can.
};

struct DiskStats {
  std::uint64_t objects = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t capacity_bytes = 0;
  std::uint64_t queued = 0;  // Values still to be written.
  // Totals since opening.
  std::uint64_t writes = 0;
  std::uint64_t written_bytes = 0;
  std::uint64_t reads = 0;
  std::uint64_t read_bytes = 0;
  std::uint64_t missed = 0;   // Values that left memory before the disk could take them.
  std::uint64_t damaged = 0;  // Values dropped for a wrong checksum or a short file.
  std::uint64_t write_errors = 0;
  std::uint64_t losses = 0;  // Times that the folder, or files in it, were found gone.
  DiskState state = DiskState::None;
};

// As a Holder it answers from memory first. hold() and Action::Prefetch bring a value back into
// memory; if there is no room, hold() keeps it in a buffer of its own. Action::Evict returns when
// the value has been found whole on disk, and has then removed it from memory. Action::Remove and
// Action::Clear are durable when they return, and win over any write or read that is under way. The
// other calls and actions go to the memory.
class DiskBackend : public Backend {
 public:
  // Busy, naming the folder, if another agent has it. The memory must outlive the tier, whose
  // destructor first spends a few seconds at most on what is still queued.
  static Result<std::unique_ptr<DiskBackend>> open(DiskOptions options, Backend& memory);
  static Status check_size(std::uint64_t bytes);

  // The memory has this value now. It never blocks.
  virtual void stored(std::string key, std::uint64_t size, std::uint64_t serial) = 0;
  // Durably drops the disk's copies of these keys, or of all, and leaves the memory alone.
  virtual Status forget(std::span<const Digest> keys) = 0;
  virtual Status forget_all() = 0;

  // The cluster's epoch that the files belong to. 0 if none was ever set.
  [[nodiscard]] virtual std::uint64_t epoch() const = 0;
  virtual Status set_epoch(std::uint64_t epoch) = 0;
  [[nodiscard]] virtual DiskStats stats() const = 0;
};

}  // namespace npukit::store
