// Keeps the disk in step with its pool: with the removals that the agent was not told of, the
// namespaces' settings, and the host's place in its cluster.
#pragma once

#include <mutex>

#include "store/core/namespace_settings.h"
#include "store/tiers/disk/backend/disk_backend.h"
#include "store/tiers/pool/pool.h"

namespace npukit::store {

// It is thread-safe.
class DiskKeeper {
 public:
  DiskKeeper(Pool& pool, DiskBackend& disk, std::string folder)
      : pool_(pool), records_(pool.index.agent_records), disk_(disk), folder_(std::move(folder)) {}

  // The pool and the folder each catch up with the other. `cluster` is the id of the one to be
  // joined, or 0. Call it before other threads start.
  Status attach(std::uint64_t cluster);

  // This must come before the disk serves a value.
  Status catch_up();
  Status save(const ClusterState& state);
  // Shows in the pool what each namespace has on the disk.
  void report_usage();

 private:
  // The folder keeps these, so that they outlast a reboot.
  struct Notes {
    std::uint64_t disk_id = 0;
    ClusterState state;
    std::vector<NamespaceSettings> namespaces;

    void fields(auto& archive) { archive(disk_id, state, namespaces); }
  };

  Status choose_state(std::uint64_t cluster);
  Status forget_expired(const NamespaceSettings& settings);
  // These need the mutex.
  Status apply_tombstones(bool reads_folder);
  void apply_settings();
  Status write_notes();

  Pool& pool_;
  AgentRecords& records_;
  DiskBackend& disk_;
  const std::string folder_;
  std::mutex mutex_;
  Notes notes_;
  std::atomic<std::uint64_t> settings_version_{0};
  std::atomic<std::uint64_t> capacity_{0};  // The namespaces' shares are of this much memory.
};

}  // namespace npukit::store
