// Registers the host in the directory, tells the pool's clients of the other hosts, and takes part
// in the cluster's removals.
#pragma once

#include <functional>
#include <mutex>

#include "store/agent/fence.h"
#include "store/agent/settings.h"
#include "store/cache/cache.h"
#include "store/tiers/remote/directory/registrar.h"

namespace npukit::store {

// It is thread-safe.
class ClusterMember final : RegistrarListener {
 public:
  // The registrar's threads call the rest of the agent through these.
  struct Callbacks {
    // Starts serving peers and reporting keys. Returns the server's bound address.
    std::function<Result<std::string>(Registrar&, const std::string& local_host)> join;
    // Applies removals to this host's memory and disk.
    std::function<Status(Removals)> remove;
    // Copies the state to the disk, if there is one.
    std::function<Status(const ClusterState&)> save;
  };

  // `config` is what the clients have been told so far. If the host turns out to come from another
  // cluster, that has the values which were put by `foreign_until`.
  ClusterMember(Cache& cache, const AgentSettings& settings, AgentConfig config, Fence& fence,
                WallTime foreign_until, Callbacks callbacks);
  ~ClusterMember() override;

  [[nodiscard]] Registrar& registrar() const { return *registrar_; }
  // Tells whether this host has had time to become known, or has found the directory down.
  [[nodiscard]] bool has_settled();
  // Once this succeeds, every host has applied the removals, or will before it serves again.
  Status remove_everywhere(Removals removals);
  // Makes removals fail rather than wait for a lease, so that the agent can stop or hand over.
  void stop_waiting() { is_stopping_ = true; }
  // Returns when the hosts that answer have caught up with the directory.
  void refresh_all_hosts();
  // Fails if the directory is up. Otherwise this host finishes no removal for the next two seconds.
  Status hold_off_removals();
  // With no directory, the disk stays open for as long as no other host has one either.
  void keep_disk_open();
  // Checks the hosts that are down, or that a client has failed with. It can take the transport's
  // timeout.
  void probe_down_hosts();

 private:
  Result<std::string> peer_address(const std::string& local_host) override;
  HostUsage usage() override;
  WallTime now() override { return cache_.pool.clock.tick(); }
  Status apply(Removals removals, WallTime clock_offset) override;
  Status drop_older(WallTime time) override;
  Status drop_other_cluster() override;
  void log_replaced() override;
  void save(const ClusterState& state) override;
  void in_sync(const SyncStatus& status) override;
  std::uint64_t settings_version() override { return cache_.pool.index.namespaces.version; }
  std::vector<NamespaceSettings> settings() override;
  std::vector<IdentityRecord> identities() override;
  void merge(const NamespaceSettings& settings) override;
  void view_changed(const DirectoryView& view) override;
  void directory_answered() override;
  void directory_lost(const Error& cause) override;
  Status log_and_wait(Removals removals);
  void report_problem(const Error& problem);
  void write_config();

  Cache& cache_;
  ControlBlock& control_;
  const AgentSettings& settings_;
  Fence& fence_;
  const WallTime foreign_until_;
  const Callbacks callbacks_;
  std::atomic<Deadline> no_removals_until_{Deadline()};
  std::atomic<std::size_t> former_peers_{0};
  std::atomic<bool> is_stopping_{false};

  std::mutex mutex_;
  AgentConfig config_;
  std::vector<HostRecord> fullest_;  // These were the other hosts before one left.
  Deadline settles_ = Deadline::max();
  Registrar* reporting_to_ = nullptr;  // It stays valid while registrar_ is destroyed.
  std::unique_ptr<Registrar> registrar_;
};

}  // namespace npukit::store
