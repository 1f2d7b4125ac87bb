// Look-ups do not count as a use.
#pragma once

#include "store/cache/cache.h"

namespace npukit::store {

// These three count in the namespace's look-ups.
std::optional<ObjectInfo> find_info(Cache& cache, std::string_view key);
std::vector<bool> find_stored(Cache& cache, Keys keys);
// Returns how many keys, from the first, are all stored.
std::size_t count_leading(Cache& cache, Keys keys);

// It works like find_stored, but is not counted.
std::vector<bool> probe(Cache& cache, Keys keys);

// What a look-up found of each key, in the pool and behind it.
struct Findings {
  std::vector<std::optional<ObjectInfo>> in_pool;
  Locations where;
};
enum class AskAbout : std::uint8_t { PoolMisses, EveryKey };
// It is not counted. A caller that decides what is a hit passes its misses to count_look_ups().
Findings find_copies(Cache& cache, Keys keys, AskAbout asked, Copies copies, TimeoutKind timeout);
void count_look_ups(Cache& cache, Keys keys, Indices misses, const Locations& where);

// Each key's best copy comes first. With Copies::Nearest, the pool's copy is its only one.
std::vector<std::vector<Replica>> list_replicas(Cache& cache, Keys keys, Copies copies,
                                                TimeoutKind timeout);

}  // namespace npukit::store
