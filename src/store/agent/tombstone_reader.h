// Drops from the disk the keys for which clients have left tombstones.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "store/tiers/disk/backend/disk_backend.h"
#include "store/tiers/pool/index/control_block.h"

namespace npukit::store {

// It is thread-safe.
class TombstoneReader {
 public:
  TombstoneReader(ControlBlock& control, DiskBackend& disk, std::string folder)
      : control_(control), disk_(disk), folder_(std::move(folder)) {}

  // Tells whether the pool has new tombstones.
  [[nodiscard]] bool are_due() const {
    return control_.tombstones.end() != control_.tombstones_applied.load();
  }
  Status apply();
  // The folder may have tombstones from a pool that has gone. Call it before other threads start.
  Status apply_from_folder() { return forget({}); }

 private:
  // Drops these keys, and those in the folder's tombstones.
  Status forget(std::vector<Digest> keys);

  ControlBlock& control_;
  DiskBackend& disk_;
  const std::string folder_;
  std::mutex mutex_;
};

}  // namespace npukit::store
