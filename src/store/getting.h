// Reading and looking up across the tiers: the pool's memory first, and only what that lacks
// further.
#pragma once

#include "store/cluster/fetching.h"
#include "store/reading.h"

namespace npukit::store {

void count_misses(const Session& session, std::uint64_t keys);

// `results` starts as all successes.
void get_values(Session& session, std::span<const GetItem> items, std::span<Status> results);
Status get_value(Session& session, const GetItem& item);

// How large a buffer each key's value needs, as of now. 0 for a miss.
std::vector<std::uint64_t> sizes_to_get(Session& session, Keys keys);

std::vector<bool> find_stored(Session& session, Keys keys);
std::size_t count_leading(Session& session, Keys keys);

enum class Replicas {
  Nearest,  // For a key in the pool's memory, nobody else is asked.
  All,
};
// Each key's best first.
std::vector<std::vector<Replica>> list_replicas(Session& session, Keys keys, Replicas wanted,
                                                Patience patience);

}  // namespace npukit::store
