// The agent's side of cluster/removals.h: it drops from the disk the keys that clients left word
// of.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "store/tiers/disk/backend/disk_backend.h"
#include "store/tiers/pool/index/control_block.h"

namespace npukit::store {

// Thread-safe.
class TombstoneReader {
 public:
  TombstoneReader(ControlBlock& control, DiskBackend& disk, std::string folder)
      : control_(control), disk_(disk), folder_(std::move(folder)) {}

  // Whether the pool has new word.
  [[nodiscard]] bool are_due() const {
    return control_.tombstones.end() != control_.tombstones_applied.load();
  }
  Status apply();
  // The folder may have word from a pool that has gone. Call it before the other threads start.
  Status apply_from_folder() { return forget({}); }

 private:
  // These keys, and those named in the folder.
  Status forget(std::vector<Digest> keys);

  ControlBlock& control_;
  DiskBackend& disk_;
  const std::string folder_;
  std::mutex mutex_;
};

}  // namespace npukit::store
