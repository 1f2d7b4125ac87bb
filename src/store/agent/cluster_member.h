// Registers the host in the directory, tells the pool's clients of the other hosts, and follows the
// cluster's epoch.
#pragma once

#include <functional>
#include <mutex>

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
    // Records the epoch, after removing every key if so told.
    std::function<Status(std::uint64_t epoch, bool drop)> enter_epoch;
  };

  // `config` is what the clients have been told so far.
  ClusterMember(Cache& cache, const AgentSettings& settings, AgentConfig config,
                Callbacks callbacks);
  ~ClusterMember() override;

  [[nodiscard]] Registrar& registrar() const { return *registrar_; }
  // Tells whether this host has had time to become known, or has found the directory down.
  [[nodiscard]] bool has_settled();
  // Once this succeeds, no host ever shows another a key from before.
  Status clear_cluster();
  // Marks the unreachable hosts that answer as up again. It can take the transport's timeout.
  void probe_down_hosts();

 private:
  Result<std::string> peer_address(const std::string& local_host) override;
  HostUsage usage() override;
  Status enter_epoch(std::uint64_t epoch, bool drop) override;
  void view_changed(const DirectoryView& view) override;
  void directory_answered() override;
  void directory_lost(const Error& cause) override;
  void report_problem(const Error& problem);
  void write_config();

  Cache& cache_;
  ControlBlock& control_;
  const AgentSettings& settings_;
  const Callbacks callbacks_;

  std::mutex mutex_;
  AgentConfig config_;
  Deadline settles_ = Deadline::max();
  Registrar* reporting_to_ = nullptr;  // It stays valid while registrar_ is destroyed.
  std::unique_ptr<Registrar> registrar_;
};

}  // namespace npukit::store
