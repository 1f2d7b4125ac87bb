#pragma once

#include <cstdint>
#include <functional>
#include <map>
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
  // It is called when a key comes onto the disk, or leaves it, and for every key
  // found on opening. Calls for one key come in order. It must not call the DiskBackend.
  std::function<void(const Digest& key, const std::optional<CopyInfo>& copy)> changed;
  // Lists the memory's keys, which are written again when the disk has lost files.
  std::function<std::vector<std::string>()> keys_in_memory;
  // This is the clock of the values' times.
  std::function<WallTime()> now = Clock::wall_time;
  // Values wait for the disk in this much memory. A larger one waits there alone.
  std::uint64_t staging_bytes = 512 * kMiB;
  // Held values that do not fit in the pool get this much memory. Past it, hold() reports misses.
  std::uint64_t overflow_bytes = 4 * kGiB;
  bool direct = true;  // It bypasses the page cache, where the file system can.
};

// Zero means no limit.
struct DiskLimits {
  std::uint64_t bytes = 0;
  WallTime ttl_ns = 0;

  bool operator==(const DiskLimits&) const = default;
};

struct DiskUsage {
  std::uint64_t objects = 0;
  std::uint64_t bytes = 0;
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
// memory. Removals are durable when they return, and win over any write or
// read in progress. The other calls and actions go to the memory.
class DiskBackend : public Backend {
 public:
  // Fails with Busy if another agent has the folder. The memory must outlive the backend, whose
  // destructor first spends a few seconds at most on what is still queued.
  static Result<std::unique_ptr<DiskBackend>> open(DiskOptions options, Backend& memory);
  static Status check_size(std::uint64_t bytes);

  // The memory has this value now. It never blocks.
  virtual void stored(std::string key, const CopyInfo& copy) = 0;
  // Works like remove(), but leaves the memory alone.
  virtual Status forget(Removals removals) = 0;
  // The namespaces that are not listed have none.
  virtual void set_limits(std::map<NamespaceId, DiskLimits> limits) = 0;
  // Values that were cleared or have expired are misses at once. This drops them, if it is time to.
  virtual void sweep() = 0;

  // The folder keeps these bytes for its agent. They are durable once set.
  [[nodiscard]] virtual std::string notes() const = 0;
  virtual Status set_notes(std::string notes) = 0;
  [[nodiscard]] virtual std::map<NamespaceId, DiskUsage> usage() const = 0;
  [[nodiscard]] virtual DiskStats stats() const = 0;
};

}  // namespace npukit::store
