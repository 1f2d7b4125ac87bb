// The registrar keeps this host registered and its keys published in the directory, whatever
// happens to the server, and watches the other hosts and their removals.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "store/core/cluster_records.h"
#include "store/core/namespace_settings.h"
#include "store/tiers/remote/directory/address.h"

namespace npukit::store {

struct DirectoryView {
  DirectoryServer server;  // It is the master, by numeric address.
  std::uint32_t rank = 0;  // It is this host's rank.
  // These other live hosts have heard of the removals that this one has. Only their capacity_bytes
  // is current.
  std::vector<HostRecord> others;
  Incarnation incarnation = 0;
  ShardMap shards;  // If there are any, `server` is the one that has the hosts.
};

struct RegistrarOptions {
  DirectoryAddress directory;
  std::uint64_t pool_id = 0;
  std::string name;
  std::optional<std::uint32_t> last_rank;  // It is taken again if it is free, or still this pool's.
  std::string cluster_name;
  bool has_given_name = false;  // The name was not derived from the directory's address.
  ClusterState state;
};

// Says how far a host can rely on its values.
struct SyncStatus {
  // Until then, no removal anywhere can succeed unless this host has applied it.
  Deadline until;
  WallTime synced_at = 0;
  WallTime hidden_until = 0;  // Values that were put by then may have been removed. 0 means none.
  WallTime clock_offset = 0;  // The host's clock is about this far ahead of the directory's.
};

// The registrar calls these from its own threads, one at a time. They may call update(). The first
// call can come before start() has returned, and a call that blocks for 2 s can cost the lease.
class RegistrarListener {
 public:
  virtual ~RegistrarListener() = default;

  // Returns where peers should connect, just before this host is registered. `local_host` is this
  // end of the connection to the directory. After a failure it is asked again, later.
  virtual Result<std::string> peer_address(const std::string& local_host) = 0;
  virtual HostUsage usage() = 0;

  // This is the clock of the host's puts. It returns a later time each time.
  virtual WallTime now() = 0;
  // The removals' times are on that clock, which is `clock_offset` ahead of the directory's. After
  // a failure the host gives up its lease, and they are offered again.
  virtual Status apply(Removals removals, WallTime clock_offset) = 0;
  // Drops this host's values that were put by then. Other hosts' values stay in use.
  virtual Status drop_older(WallTime time) = 0;
  // Drops the values and the settings that the host has from another cluster.
  virtual Status drop_other_cluster() = 0;
  // The directory has lost its data, or is another one, and so may have another clock.
  virtual void log_replaced() = 0;
  virtual void save(const ClusterState& state) = 0;
  // It is called several times a second while the host keeps up with the removals.
  virtual void in_sync(const SyncStatus& status) = 0;

  // It changes whenever the result of settings() or of identities() may have.
  virtual std::uint64_t settings_version() = 0;
  virtual std::vector<NamespaceSettings> settings() = 0;
  virtual std::vector<IdentityRecord> identities() = 0;
  virtual void merge(const NamespaceSettings& settings) = 0;

  // The directory is up, and this is new or has changed.
  virtual void view_changed(const DirectoryView& view) = 0;
  // It is called several times a second while the directory answers. Most of its shards will do,
  // for as long as the lease lasts.
  virtual void directory_answered() = 0;
  // It is called once for each outage, even one at the start. The code is Unreachable, unless
  // waiting is unlikely to help: Incompatible if another service has the port, PermissionDenied if
  // this host is refused, InvalidArgument if its settings do not fit. A change of the diagnosis is
  // reported within an outage too.
  virtual void directory_lost(const Error& cause) = 0;
};

struct Change {
  Digest key;
  std::optional<CopyInfo> info;  // It is empty if the host no longer has the key.
};

struct RegistrarStats {
  std::uint64_t listed_keys = 0;  // Other hosts can find these in the directory.
  std::uint64_t pending_changes = 0;
  std::uint64_t republications = 0;
  // Each is empty, or says why some keys are misses although the directory is up.
  std::string shard_problem;
  std::string full_problem;
};

// Says how far in the log of removals this host and the others are.
struct LogProgress {
  std::uint64_t joins = 0;  // It rises each time this host takes a lease.
  LogPosition position = 0;
  std::vector<std::pair<Incarnation, LogPosition>> others;
  bool expects_hosts = false;  // Some may still count on a lease that the directory has lost.
  Duration lease{};            // A host that has died counts as one of the others for so long.
};

// It is thread-safe.
class Registrar {
 public:
  // Returns at once, and goes on trying for as long as it lives.
  static std::unique_ptr<Registrar> start(RegistrarOptions options, RegistrarListener& listener);
  // Unregisters the host if the directory answers promptly.
  virtual ~Registrar() = default;

  // It never waits for the directory, and its memory is bounded by the number of keys held.
  virtual void update(std::span<const Change> changes) = 0;
  // Tells whether the directory has all earlier updates by the deadline, and fails at once while it
  // is down. It does not wait for a republication of what the directory once had, nor for a shard
  // that is down or full.
  virtual bool flush(Deadline deadline) = 0;
  // Polls the directory now, and returns after the listener has heard of any change.
  virtual Status refresh(Deadline deadline) = 0;
  // Does the same, after adding these removals to the log, and then reads the hosts. There may be
  // no removals. After a failure they may be added all the same.
  virtual Result<LogProgress> log(Removals removals, Deadline deadline) = 0;
  [[nodiscard]] virtual RegistrarStats stats() const = 0;
};

}  // namespace npukit::store
