// An agent's side of the directory: it keeps this host and its keys listed, whatever happens to the
// server, and watches the other hosts.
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
  DirectoryServer server;  // The master, by numeric address.
  std::uint32_t rank = 0;  // This host's.
  // The other live hosts that have reached this host's epoch. Of their figures, only
  // capacity_bytes is current.
  std::vector<HostRecord> others;
};

struct RegistrarOptions {
  DirectoryAddress directory;
  std::uint64_t pool_id = 0;
  std::string name;
  std::optional<std::uint32_t> last_rank;  // Taken again if it is free, or still this pool's.
  std::uint64_t epoch = 0;                 // That of the host's keys. 0 if it never joined.
};

// The registrar calls these from its own threads, one at a time. They may call update(). The first
// call can come before start() has returned, and a call that blocks for 2 s can cost the lease.
class RegistrarListener {
 public:
  virtual ~RegistrarListener() = default;

  // The directory has answered, and this host is about to be listed: where should peers connect?
  // `local_host` is this end of the connection to it. After a failure it is asked again, later.
  virtual Result<std::string> peer_address(const std::string& local_host) = 0;
  virtual HostUsage usage() = 0;
  // Record the epoch. With `drop`, remove every key first: the registrar has forgotten them, and
  // lists the host again only after this succeeds. `drop` is false for a host that never joined.
  virtual Status enter_epoch(std::uint64_t epoch, bool drop) = 0;
  // The directory is up, and this is new or has changed.
  virtual void view_changed(const DirectoryView& view) = 0;
  // The directory answered a probe. Called several times a second while it is up.
  virtual void directory_answered() = 0;
  // Once for each outage, and once if it is down at the start. The code is Unreachable, unless
  // waiting is unlikely to help: Incompatible if another service has the port, PermissionDenied if
  // this host is turned away, InvalidArgument if it must stay on loopback. A change to one of those
  // is reported within an outage too.
  virtual void directory_lost(const Error& cause) = 0;
};

struct Change {
  Digest key;
  std::optional<CopyInfo> info;  // Nothing: the host no longer has it.
};

struct RegistrarStats {
  std::uint64_t listed_keys = 0;
  std::uint64_t pending_changes = 0;
  std::uint64_t republications = 0;
};

// Thread-safe.
class Registrar {
 public:
  // Returns at once, and goes on trying for as long as it lives.
  static std::unique_ptr<Registrar> start(RegistrarOptions options, RegistrarListener& listener);
  // Takes the host off the list if the directory answers promptly.
  virtual ~Registrar() = default;

  // It never waits for the directory, and its memory is bounded by the number of keys held.
  virtual void update(std::span<const Change> changes) = 0;
  // Whether the directory has all earlier updates by the deadline. False at once while it is down.
  // It does not wait for a republication of what the directory once had.
  virtual bool flush(Deadline deadline) = 0;
  // Reads the epoch and the hosts now, and returns after the listener has heard of any change.
  virtual Status refresh(Deadline deadline) = 0;
  // Raises the cluster's epoch, so that every host drops its keys, and then does as refresh().
  virtual Status raise_epoch(Deadline deadline) = 0;
  [[nodiscard]] virtual RegistrarStats stats() const = 0;
};

}  // namespace npukit::store
