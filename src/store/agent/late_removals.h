// The agent's side of cluster/removals.h: it drops from the disk the keys that clients left word
// of.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "store/disk/disk_tier.h"
#include "store/pool/board.h"

namespace npukit::store {

// Thread-safe.
class LateRemovals {
 public:
  LateRemovals(Board& board, DiskTier& disk, std::string folder)
      : board_(board), disk_(disk), folder_(std::move(folder)) {}

  // Whether the pool has new word.
  [[nodiscard]] bool are_due() const {
    return board_.removals.end() != board_.removals_applied.load();
  }
  Status apply();
  // The folder may have word from a pool that has gone. Call it before the other threads start.
  Status apply_from_folder() { return forget({}); }

 private:
  // These keys, and those named in the folder.
  Status forget(std::vector<Digest> keys);

  Board& board_;
  DiskTier& disk_;
  const std::string folder_;
  std::mutex mutex_;
};

}  // namespace npukit::store
