// The registrar keeps this host registered and its keys published in the directory, whatever
// happens to the server, and watches the other hosts.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "store/core/cluster_records.h"
#include "store/core/digest.h"
#include "store/tiers/remote/directory/address.h"

namespace npukit::store {

struct DirectoryView {
  DirectoryServer server;  // It is the master, by numeric address.
  std::uint32_t rank = 0;  // It is this host's rank.
  // These other live hosts have reached this host's epoch. Only their capacity_bytes is current.
  std::vector<HostRecord> others;
};

struct RegistrarOptions {
  DirectoryAddress directory;
  std::uint64_t pool_id = 0;
  std::string name;
  std::optional<std::uint32_t> last_rank;  // It is taken again if it is free, or still this pool's.
  std::uint64_t epoch = 0;  // The host's keys belong to it. It is 0 if the host never joined.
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
  // Records the epoch. With `drop`, it removes every key first: the registrar has forgotten them,
  // and registers the host again only after this succeeds. A host that never joined has no `drop`.
  virtual Status enter_epoch(std::uint64_t epoch, bool drop) = 0;
  // The directory is up, and this is new or has changed.
  virtual void view_changed(const DirectoryView& view) = 0;
  // It is called several times a second while the directory answers.
  virtual void directory_answered() = 0;
  // It is called once for each outage, even one at the start. The code is Unreachable, unless
  // waiting is unlikely to help: Incompatible if another service has the port, PermissionDenied if
  // this host is refused, InvalidArgument if it must stay on loopback. A change to one of those is
  // reported within an outage too.
  virtual void directory_lost(const Error& cause) = 0;
};

struct Change {
  Digest key;
  std::optional<CopyInfo> info;  // It is empty if the host no longer has the key.
};

struct RegistrarStats {
  std::uint64_t listed_keys = 0;
  std::uint64_t pending_changes = 0;
  std::uint64_t republications = 0;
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
  // is down. It does not wait for a republication of what the directory once had.
  virtual bool flush(Deadline deadline) = 0;
  // Reads the epoch and the hosts now, and returns after the listener has heard of any change.
  virtual Status refresh(Deadline deadline) = 0;
  // Raises the cluster's epoch, so that every host drops its keys, and then does as refresh().
  virtual Status raise_epoch(Deadline deadline) = 0;
  [[nodiscard]] virtual RegistrarStats stats() const = 0;
};

}  // namespace npukit::store
