#pragma once

#include "store/cache/walk.h"
#include "store/tiers/pool/reading.h"

namespace npukit::store {

// Identifies one write of a key at one source.
struct RemoteValue {
  Tier* tier;
  std::shared_ptr<Source> source;
  std::string key;
  std::uint64_t serial = 0;
  std::uint64_t size = 0;
};

struct LeaseState {
  std::shared_ptr<Cache> cache;
  std::shared_ptr<const void> pin;
  std::uint64_t size = 0;
  EntryId entry = 0;                          // It is 0 unless the value is in the pool's memory.
  std::shared_ptr<const RemoteValue> remote;  // It is null if the value is there.
};

// These two pin at one place. The second gives up its pins after `duration`.
std::vector<Result<LeaseState>> lease_in_pool(Cache& cache, Keys keys, Purpose purpose);
std::vector<Result<LeaseState>> lease_at(Cache& cache, Tier& tier, Source& source, Keys keys,
                                         std::chrono::milliseconds duration);
// Leases from the nearest tier, and counts as a read of each value.
std::vector<Result<LeaseState>> lease_values(Cache& cache, Keys keys);

struct RangeRead {
  EntryId entry;  // The caller keeps it pinned.
  const RemoteValue* remote;
  std::uint64_t offset;
  std::span<const Piece> pieces;
  Memory memory;
};

// Skips the items whose result is a failure already.
void read_ranges(Pool& pool, std::span<const RangeRead> items, std::span<Status> results);

// Returns the value in place if it is in the pool's memory, and otherwise a copy.
Result<Held> whole_value(Pool& pool, LeaseState lease);

}  // namespace npukit::store
