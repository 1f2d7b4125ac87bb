// An agent is an ordinary client that also publishes the pool's keys, serves them to peers, and
// keeps them on disk. No other client ever waits for it on a hit in memory.
#pragma once

#include <thread>

#include "store/agent/cluster_member.h"
#include "store/agent/copied_values.h"
#include "store/agent/copy_table.h"
#include "store/agent/disk_keeper.h"
#include "store/agent/peer_checker.h"
#include "store/agent/pool_backend.h"
#include "store/agent/value_copier.h"

namespace npukit::store {

class Agent final : Backend {
 public:
  // The caller must have won the agent election, and both arguments must outlive the agent.
  static Result<std::unique_ptr<Agent>> start(Cache& cache, const AgentSettings& settings);
  Agent(Cache& cache, const AgentSettings& settings);
  ~Agent() override;

 private:
  // These serve the tiers to peers and clients, and keep the directory up to date.
  std::vector<std::optional<CopyInfo>> describe(Keys keys) override;
  std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) override;
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override;
  std::vector<Status> commit(std::span<const Incoming> values) override;
  std::vector<Status> remove(Removals removals, RemovalScope scope) override;
  std::vector<Status> retain(Keys keys, std::chrono::milliseconds duration) override;
  Listing list(Keys keys, std::uint64_t page) override;
  std::vector<Status> copy_from(std::uint64_t pool_id, Keys keys) override;
  std::vector<Status> act(Action action, Keys keys) override;
  [[nodiscard]] std::uint64_t capacity() const override { return memory_.capacity(); }

  Backend& tiers() { return disk_ ? static_cast<Backend&>(*disk_) : memory_; }
  Status open();
  Status open_disk();
  Status watch_pool();
  Status listen_for_peers(const std::string& local_host);
  Result<std::string> join(Registrar& registrar, const std::string& local_host);
  void join_cluster(AgentConfig config, WallTime foreign_until);
  void keep_copies(const std::stop_token& stop);
  void update_others_copies(const std::stop_token& stop);
  Statuses remove_here(Removals removals);
  Status refresh();
  Statuses call_back(Keys incarnations);
  Status catch_up_disk() { return disk_keeper_ ? disk_keeper_->catch_up() : Status{}; }
  void tidy();
  // Returns when the directory knows what the host has now, or after that many look-ups' timeouts.
  void publish_changes(int timeouts = 1);
  void follow_changes(const std::stop_token& stop);
  void update_stats();

  Cache& cache_;
  ControlBlock& control_;
  const AgentSettings& settings_;
  PoolBackend memory_;
  CopyTable copies_;
  CopiedValues copied_;
  ChangeStream changes_;
  std::unique_ptr<DiskBackend> disk_;
  std::string disk_folder_;
  std::optional<DiskKeeper> disk_keeper_;
  WallTime watched_until_ = 0;  // The pool is told this at the next tidy().
  PeerChecker peer_checker_{cache_, !settings_.options.advertise.empty()};
  Fence fence_;
  FencedBackend for_clients_{*this, fence_, FencedBackend::Audience::OwnClients};
  FencedBackend for_peers_{*this, fence_, FencedBackend::Audience::Peers};
  ValueCopier copier_{cache_, *this, memory_, fence_};

  std::mutex mutex_;  // It guards the next three, which the directory's first answer may set.
  bool is_stopping_ = false;
  bool has_joined_ = false;
  std::unique_ptr<Server> peer_server_;

  std::unique_ptr<ClusterMember> cluster_member_;
  std::atomic<ClusterMember*> member_{nullptr};  // Threads that start earlier read this.
  std::unique_ptr<Server> client_server_;
  std::jthread follower_;
  std::vector<std::jthread> background_tasks_;
};

}  // namespace npukit::store
