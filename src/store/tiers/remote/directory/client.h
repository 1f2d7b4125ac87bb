#pragma once

#include <memory>
#include <span>
#include <vector>

#include "store/core/cluster_records.h"
#include "store/core/namespace_settings.h"
#include "store/tiers/remote/directory/address.h"

namespace npukit::store {

// Reads the directory, on one thread at a time. It connects on demand, and again after a failure.
// Every call returns by its deadline, connecting and logging in included, with Unreachable if it
// has no answer by then. No call raises SIGPIPE.
class DirectoryClient {
 public:
  // The host must be a numeric address, since resolving a name has no deadline.
  static std::unique_ptr<DirectoryClient> make(DirectoryServer server);
  virtual ~DirectoryClient() = default;

  // A sharded directory needs this before each look-up. It is cheap unless the map has changed.
  virtual void follow(const ShardMap& shards) = 0;
  // It takes one round trip, to all shards at once. Records come by rising key, with at most one
  // for each host. A shard's failure leaves out its keys' records, and is put in `complete`.
  virtual Result<std::vector<KeyRecord>> find(std::span<const Digest> keys, Deadline deadline,
                                              Status& complete) = 0;
  Result<std::vector<KeyRecord>> find(std::span<const Digest> keys, Deadline deadline) {
    Status ignored;
    return find(keys, deadline, ignored);
  }
  // Returns the live hosts by rank, with usage that is at most a few seconds old.
  virtual Result<std::vector<HostRecord>> hosts(Deadline deadline) = 0;
  virtual Result<std::vector<IdentityRecord>> identities(Deadline deadline) = 0;
};

}  // namespace npukit::store
