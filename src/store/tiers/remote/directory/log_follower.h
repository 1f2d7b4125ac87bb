// Applies the cluster's removals to this host, and works out what it has missed when the directory
// has lost them. docs/directory-format.md gives the rules.
#pragma once

#include <set>

#include "store/tiers/remote/directory/member_list.h"
#include "store/tiers/remote/directory/registrar.h"
#include "store/tiers/remote/directory/removal_log.h"

namespace npukit::store::directory {

// One thread uses it.
class LogFollower {
 public:
  LogFollower(const RegistrarOptions& options, RegistrarListener& listener);

  // This comes before the host registers. It may have missed anything since it was last in sync.
  Status rejoin(RedisConnection& connection, Duration lease);
  // Applies the entries that are new.
  Status catch_up(RedisConnection& connection);
  Status append(RedisConnection& connection, Removals removals);
  // This ends each round in which the host had its lease. It gives up on hosts that stay away.
  Status note_members(RedisConnection& connection, const MemberList& members);
  // A dump or a replica can lack the log's end. So the log counts as lost on another server, and on
  // one that has been a replica meanwhile. `info` is the reply to INFO.
  void note_server(std::string_view info);
  // The process has been frozen, so it cannot tell for how long the directory was up meanwhile.
  void note_pause() { was_watching_ = false; }

  // The host has taken or renewed a lease that outlasts the log's loss. No removal can return
  // without it until `end`, and so it need not hide or drop values for one that was lost.
  void note_lasting_lease(Deadline end);
  [[nodiscard]] bool has_lasting_lease() const { return Clock::now() < lasting_lease_end_; }

  [[nodiscard]] bool is_on_former_replica() const { return promotion_ != 0; }
  [[nodiscard]] const std::string& version() const { return version_; }
  [[nodiscard]] const ClusterState& state() const { return state_; }
  [[nodiscard]] SyncStatus status(Deadline lease_end) const {
    const bool hides = state_.is_unsure && was_away_;
    return {lease_end, state_.synced_at, hides ? state_.returned_at : 0, clock_offset_};
  }
  // A host that is not this far may still have values that this one knows to be removed.
  [[nodiscard]] LogPosition required_position() const { return required_position_; }
  // The wait includes the round in which this host becomes sure, and so vouches for the others. A
  // host that is still unsure after a removal would drop its values if the log were lost again.
  [[nodiscard]] bool expects_hosts() const {
    return Clock::now() < expects_hosts_until_ || (state_.is_unsure && was_watching_);
  }
  // Tells whether the last failure was the listener's, and not the directory's.
  [[nodiscard]] bool host_has_failed() const { return host_has_failed_; }

 private:
  Status compare_clocks(RedisConnection& connection);
  [[nodiscard]] bool is_last_applied(const LogEntry& entry) const;
  Status begin_new_log(RedisConnection& connection, bool is_lost);
  Status testify(RedisConnection& connection, bool names_removal);
  Status apply(std::span<const LogEntry> entries);
  void hear(const LogEntry& entry, WallTime& missed_until, LogMark& last_removal);
  [[nodiscard]] bool has_missed(const LogMark& removal) const;
  Status drop_older(WallTime time, std::string_view why);
  Status tell_listener(Status status);
  // Both conversions err towards later, and so towards removing.
  [[nodiscard]] WallTime to_local(WallTime time) const {
    return std::clamp<WallTime>(time + most_ahead_, 0, measured_at_);
  }
  [[nodiscard]] WallTime to_server(WallTime time) const {
    return std::clamp<WallTime>(time - least_ahead_, 0, kEndOfTime - 1);
  }

  RegistrarListener& listener_;
  const std::uint64_t cluster_;
  // Both are mixed into the nonce of `state_.applied`.
  std::uint64_t server_ = 0;
  std::uint32_t promotion_ = 0;  // It is 0 if the server recalls none.
  ClusterState state_;
  bool must_read_all_ = state_.is_unsure;  // The testimonies that it has heard are not saved.
  std::string version_;
  LogPosition required_position_ = 0;
  Deadline expects_hosts_until_;
  bool expects_testimonies_ = false;  // Only one shows that a host has come to this log.
  bool host_has_failed_ = false;
  WallTime dropped_until_ = 0;

  // The host's clock is between these two amounts ahead of the server's.
  WallTime least_ahead_ = 0;
  WallTime most_ahead_ = 0;
  WallTime measured_at_ = 0;
  WallTime clock_offset_ = 0;  // It changes only when it must, so that records stay comparable.

  Deadline lasting_lease_end_;
  WallTime lasting_lease_start_ = 0;
  bool was_away_ = true;          // It has been without a lasting lease since it was last sure.
  bool lacks_a_witness_ = false;  // It was away, and went on without every peer's testimony.

  bool was_watching_ = false;  // It has polled without a break since it was last sure.
  Deadline unsure_since_;
  bool is_vouched_for_ = false;
  std::set<std::uint64_t> witnesses_;  // These hosts have testified since this one left.
};

}  // namespace npukit::store::directory
