// An agent's part in a cluster: being listed, telling the pool's clients of the other hosts, and
// following the cluster's epoch.
#pragma once

#include <functional>
#include <mutex>

#include "store/agent/settings.h"
#include "store/cache/cache.h"
#include "store/tiers/remote/directory/registrar.h"

namespace npukit::store {

// Thread-safe.
class ClusterMember final : RegistrarListener {
 public:
  // The rest of the agent. These are called from the registrar's threads.
  struct Callbacks {
    // Start serving peers and reporting keys. Gives the server's bound address.
    std::function<Result<std::string>(Registrar&, const std::string& local_host)> join;
    // Record the epoch, after removing every key if so told.
    std::function<Status(std::uint64_t epoch, bool drop)> enter_epoch;
  };

  // `notice` is what the clients have been told so far.
  ClusterMember(Cache& cache, const AgentSettings& settings, AgentConfig config,
                Callbacks callbacks);
  ~ClusterMember() override;

  [[nodiscard]] Registrar& registrar() const { return *registrar_; }
  // Whether this host has had time to become known, or has found the directory down.
  [[nodiscard]] bool has_settled();
  // Once this succeeds, no host ever shows another a key from before.
  Status clear_cluster();
  // Lets back in the suspect hosts that answer. It can take the transport's patience.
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
  Registrar* reporting_to_ = nullptr;  // Stays valid while registrar_ is being destroyed.
  std::unique_ptr<Registrar> registrar_;
};

}  // namespace npukit::store
