// A client's read-only connection to the directory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "store/directory/address.h"
#include "store/directory/records.h"
#include "store/tier/digest.h"

namespace npukit::store {

// For one thread at a time. It connects on demand, and again after a failure. Every call returns by
// its deadline, connecting and logging in included, with Unreachable if it has no answer by then.
// No call raises SIGPIPE.
class Finder {
 public:
  // The host must be a numeric address, since resolving a name has no deadline.
  static std::unique_ptr<Finder> make(DirectoryServer server);
  virtual ~Finder() = default;

  // One round trip, however many keys. By rising key, with at most one record for each holder.
  virtual Result<std::vector<KeyRecord>> find(std::span<const Digest> keys, Deadline deadline) = 0;
  // The live hosts by rank, with figures that are at most a few seconds old.
  virtual Result<std::vector<HostCard>> hosts(Deadline deadline) = 0;
};

}  // namespace npukit::store
