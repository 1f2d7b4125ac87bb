#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "store/tiers/remote/directory/connection.h"

namespace npukit::store::directory {

inline constexpr std::chrono::milliseconds kLease{3000};
// It outlasts a failover of the shard that has the leases, so that hosts go on using the others.
inline constexpr std::chrono::milliseconds kLeaseOnShards{10'000};

// Each holds random text, which is replaced after a change of what it stands for. A counter could
// come back to the same value after the server lost its data.
inline constexpr std::string_view kVersionKey = "npk2:{c}:version";
inline constexpr std::string_view kLogVersionKey = "npk2:{c}:log-version";
inline constexpr std::string_view kSettingsVersionKey = "npk2:{c}:settings-version";
void add_new_version(Commands& commands, std::string_view key = kVersionKey);

struct Member {
  HostRecord host_record;
  std::uint64_t host_id = 0;
  LogPosition position = 0;  // It has applied the removals up to here.
};

struct MemberList {
  [[nodiscard]] const Member* find(Incarnation incarnation) const;

  std::string version;                // It is random, and new after each change.
  std::vector<Member> live;           // They are sorted by rank.
  std::vector<Incarnation> departed;  // These have no lease, and are not swept yet.
};

// These code a host record. Decoding gives nothing if it is damaged, or another incarnation's.
std::string encode_host(const Member& member);
std::optional<Member> decode_host(std::string_view bytes, Incarnation incarnation);

// It takes two round trips.
Result<MemberList> read_members(RedisConnection& connection, Deadline deadline);

// In a sharded directory, a host that has lost its lease may take it again under the same
// incarnation, so that its records on the other shards stay good. A sweep forbids that first. An
// incarnation that is not resumable, and after that is seen to have no lease, is dead for good.
Result<std::vector<Incarnation>> read_resumable(RedisConnection& connection);
Status forbid_resuming(RedisConnection& connection, std::span<const Incarnation> departed);

struct Heartbeat {
  bool renewed = true;
  std::string version;
  std::string log_version;
  std::string settings_version;
  std::chrono::milliseconds neighbours_lease{};  // It is negative once it has run out.
};

// Its cost does not depend on the number of hosts. Both pointers may be null.
Result<Heartbeat> take_heartbeat(RedisConnection& connection, const Member* to_renew,
                                 const Member* neighbour, std::chrono::milliseconds lease);

// The next call returns false, and does nothing, if the member list has changed since this one.
Status watch_members(RedisConnection& connection);
// Ends the leases of `replaced`, and leaves them to be swept.
Result<bool> add_member(RedisConnection& connection, const Member& member,
                        std::span<const Incarnation> replaced, std::chrono::milliseconds lease,
                        bool is_resumable);

// Records the cluster's name, and is InvalidArgument if the directory has another.
Status claim_cluster_name(RedisConnection& connection, const std::string& name);
// Makes every agent read the member list again.
Status announce_change(RedisConnection& connection);
Status remove_member(RedisConnection& connection, Incarnation incarnation, Deadline deadline);
Status forget_departed(RedisConnection& connection, std::span<const Incarnation> swept);

}  // namespace npukit::store::directory
