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

// Each key's best copy comes first. With Copies::Nearest, the pool's copy is its only one.
std::vector<std::vector<Replica>> list_replicas(Cache& cache, Keys keys, Copies copies,
                                                TimeoutKind timeout);

}  // namespace npukit::store
