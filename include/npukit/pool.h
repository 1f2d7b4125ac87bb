// These calls create, list and destroy pools, and describe their state.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit {

inline constexpr std::uint64_t kDefaultPoolBytes = std::uint64_t{256} << 20;
inline constexpr std::uint64_t kDefaultMaxObjects = std::uint64_t{1} << 24;
// A value takes its size rounded up to a multiple of this from the pool's capacity.
inline constexpr std::uint64_t kPoolGranuleBytes = 64;

struct ObjectInfo {
  std::uint64_t size = 0;
  // Names this value, not its key or place: no other value of the pool ever has a serial within
  // [serial, serial + size).
  std::uint64_t serial = 0;
};

struct ArenaStats {
  std::uint64_t capacity_bytes = 0;
  std::uint64_t free_bytes = 0;
  int numa_node = 0;
  bool reserved_huge_pages = false;
};

struct PoolStats {
  std::uint64_t objects = 0;
  std::uint64_t used_bytes = 0;  // It is the sum of the values' lengths.
  std::uint64_t capacity_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t index_bytes = 0;  // It is memory that the index has touched, keys included.
  std::uint64_t max_objects = 0;
  std::uint64_t clients = 0;
  std::uint64_t pinned_objects = 0;
  // These count from the pool's creation. Hits and misses count keys read, not look-ups.
  std::uint64_t puts = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t lookup_keys = 0;  // It counts the keys that look-ups asked about.
  std::uint64_t lookup_hits = 0;  // It counts those that were found, in any tier.
  std::uint64_t evictions = 0;
  std::uint64_t recoveries = 0;  // It counts the writers that died holding the lock.
  bool kept = false;
  std::vector<ArenaStats> arenas;
};

enum class PoolState {
  Active,    // It has clients.
  Idle,      // It is kept, and has no clients.
  Stale,     // Its clients were all killed; the next one starts it afresh.
  Orphaned,  // Its segments remain, but its file is gone.
  Unusable,  // This process would be refused; `problem` says why.
};

// Returns "active", "idle" and so on.
const char* to_string(PoolState state);

struct PoolListing {
  std::string name;
  PoolState state = PoolState::Unusable;
  bool kept = false;
  std::uint64_t clients = 0;
  std::uint64_t capacity_bytes = 0;
  std::string problem;
};

// An empty name means $NPUKIT_POOL, else the user's own pool. A name has at most 100
// letters, digits, '.', '_' or '-', and no "..".
Result<std::string> resolve_pool_name(std::string_view name);

// Resolves the name for a call that destroys or removes, where no name means the default pool. An
// empty name or $NPUKIT_POOL is InvalidArgument, since it is what a script's unset variable gives.
Result<std::string> resolve_pool_name_for_removal(std::optional<std::string_view> name);

// Makes a kept pool of fixed capacity, or fails with AlreadyExists.
Status create_pool(std::string_view name, std::uint64_t size, std::uint64_t max_objects = 0);

// Frees the pool, and any orphaned segments of that name. Without `force` it refuses a pool that
// has clients or that it cannot read. Clients of a pool destroyed by force get Closed from then on.
// An empty name is refused.
Status destroy_pool(std::string_view name, bool force = false);

// Lists every pool of the host by name, and changes nothing.
Result<std::vector<PoolListing>> list_pools();

}  // namespace npukit
