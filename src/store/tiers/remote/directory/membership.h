// Keeps this host's lease and rank, its view of the other hosts, and its place in the log.
#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "store/tiers/remote/directory/diagnosis.h"
#include "store/tiers/remote/directory/log_follower.h"
#include "store/tiers/remote/directory/master_resolver.h"
#include "store/tiers/remote/directory/member_list.h"
#include "store/tiers/remote/directory/publisher.h"
#include "store/tiers/remote/directory/registrar.h"
#include "store/tiers/remote/directory/shard_watcher.h"
#include "store/tiers/remote/directory/sweeper.h"

namespace npukit::store::directory {

// One thread uses it, and makes all calls to the listener.
class Membership {
 public:
  // Says what callers want of a round.
  struct RoundRequest {
    bool read_members = false;
    std::vector<Removal> removals;
  };

  Membership(const RegistrarOptions& options, RegistrarListener& listener, Publisher& publisher,
             Sweeper& sweeper, const std::stop_token& stop);

  // Connects and joins as needed, renews the lease, and tells the listener what has changed.
  Status run_round(const RoundRequest& wanted);
  // Returns the time until the next round.
  [[nodiscard]] Duration pause() const { return pause_; }
  // It is as of the last round that read the members.
  [[nodiscard]] LogProgress progress() const;
  [[nodiscard]] std::string shard_problem() const { return watcher_ ? watcher_->problem() : ""; }
  void leave();

 private:
  Status round(const RoundRequest& wanted);
  [[nodiscard]] std::chrono::milliseconds lease() const {
    return watcher_ ? kLeaseOnShards : kLease;
  }
  void note_lease(Deadline start);
  bool use_other_shards();
  // Sets a failure's code to the one that RegistrarListener::directory_lost documents.
  [[nodiscard]] Error diagnose(Error failure) const;
  Status connect();
  Result<std::string> read_info();
  Status connect_to_home_shard();
  void note_lost_leases(std::string_view info);
  Status follow_shards();
  void sweep_if_full();
  Result<Heartbeat> poll();
  Result<bool> members_may_have_changed(const Heartbeat& heartbeat);
  Status follow_log(Status step);
  Status share_settings(bool must);
  Status settle();
  Status read();
  Status learn_address();
  Result<bool> join();
  Result<bool> may_resume();
  [[nodiscard]] Result<std::uint32_t> choose_rank() const;
  [[nodiscard]] bool is_ours(const Member& member) const;
  void report_view();
  // Marks a failure as this host's own, and no outage.
  Status own(Status status);

  RegistrarListener& listener_;
  Publisher& publisher_;
  Sweeper& sweeper_;
  const DirectoryAddress address_;
  MasterResolver resolver_;
  std::stop_token stop_;
  RedisConnection connection_;
  std::string server_identity_;  // It changes whenever writes may have been lost, or is empty.
  std::unique_ptr<ShardWatcher> watcher_;  // A directory of one server has none.
  std::shared_ptr<const ShardMap> map_ = std::make_shared<ShardMap>();
  std::uint64_t home_stamp_ = 0;

  Member self_;
  bool is_registered_ = false;
  std::uint64_t joins_ = 0;
  std::uint64_t removal_with_lease_ = 0;  // It is the nonce of the last that it applied in time.
  std::optional<std::uint32_t> last_rank_;
  std::optional<std::string> local_host_;  // The address was chosen for it.
  Deadline renew_at_;
  Deadline lease_end_;
  Deadline usable_until_;     // This was the lease's end after the last whole round.
  Deadline lost_leases_end_;  // Any that the home shard has lost end by then.
  Deadline last_seen_running_ = Clock::now();

  std::optional<std::string> given_name_;
  LogFollower follower_;
  bool hides_a_member_ = false;  // It has yet to hear of a removal that was lost from the log.
  std::string shared_settings_version_;
  std::uint64_t own_settings_version_ = 0;
  WallTime identities_shared_until_ = 0;

  MemberList members_;
  std::optional<DirectoryView> view_;  // The listener has this one.
  bool in_outage_ = false;
  const Diagnosis* reported_ = nullptr;  // It belongs to this outage.
  Deadline answered_at_;                 // A failure last had an answer behind it then.
  bool own_failure_ = false;
  Deadline failed_at_;
  Deadline full_since_ = Deadline::max();
  Duration backoff_{};
  Duration pause_{};
};

}  // namespace npukit::store::directory
