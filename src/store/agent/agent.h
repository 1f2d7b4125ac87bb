// A pool's agent: an ordinary client that also lists the pool's keys, serves them to peers, and
// keeps them on disk. No other client ever waits for it on a hit in memory.
#pragma once

#include <thread>

#include "store/agent/catalogue.h"
#include "store/agent/late_removals.h"
#include "store/agent/membership.h"
#include "store/agent/pool_holder.h"
#include "store/disk/disk_tier.h"

namespace npukit::store {

class Agent final : Holder {
 public:
  // The caller has the pool's post of agent, and both arguments outlive it.
  static Result<std::unique_ptr<Agent>> start(Session& session, const AgentSettings& settings);
  Agent(Session& session, const AgentSettings& settings);
  ~Agent() override;

 private:
  // What peers and clients are served: the tiers, with the directory kept in step.
  std::vector<std::optional<Listing>> describe(Keys keys) override;
  std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) override;
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override;
  std::vector<Status> commit(std::span<const Incoming> values) override;
  std::vector<Status> act(Action action, Keys keys) override;
  [[nodiscard]] std::uint64_t capacity() const override { return memory_.capacity(); }

  Holder& tiers() { return disk_ ? static_cast<Holder&>(*disk_) : memory_; }
  Status open();
  Status open_disk();
  Status start_feed();
  Status listen_for_peers(const std::string& local_host);
  Result<std::string> join(Registrar& registrar, const std::string& local_host);
  Status enter_epoch(std::uint64_t epoch, bool drop);
  Status apply_removals();
  // Returns when the directory lists what the host has now, or after a look-up's timeout.
  void list_changes();
  void follow_changes(const std::stop_token& stop);
  void post_figures();

  Session& session_;
  Board& board_;
  const AgentSettings& settings_;
  PoolHolder memory_;
  Catalogue catalogue_;
  std::unique_ptr<DiskTier> disk_;
  std::string disk_folder_;
  std::optional<LateRemovals> removals_;

  std::mutex mutex_;  // Guards the next four, which the directory's first answer may start.
  bool is_stopping_ = false;
  bool has_joined_ = false;
  std::unique_ptr<Feed> feed_;
  std::unique_ptr<Server> peer_server_;

  std::atomic<Feed*> running_feed_{nullptr};
  std::unique_ptr<Membership> membership_;
  std::atomic<Membership*> member_{nullptr};  // For the threads that start before it does.
  std::unique_ptr<Server> client_server_;
  std::jthread follower_;
  std::vector<std::jthread> chores_;
};

}  // namespace npukit::store
