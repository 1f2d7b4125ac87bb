// These say which of a pool's values are most worth a copy on another host.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// Counts the space of cleared values as free.
std::uint64_t free_memory(const Pool& pool);
// Gives the pool's capacity for a namespace with no quota.
std::uint64_t free_quota(const Pool& pool, NamespaceId space);

struct Ranking {
  std::vector<EntryId> entries;
  std::uint64_t bytes = 0;
};

// Orders the values from that serial on: the retained ones, then by how often they were read, and
// then by how lately they were used. So a prefix's head comes before its tail.
Result<Ranking> rank_values(Pool& pool, std::uint64_t first_serial = 0);

// These two leave out what is not stored any more.
Result<std::vector<ListedValue>> list_entries(Pool& pool, std::span<const EntryId> entries);
Result<std::vector<ListedValue>> list_values(Pool& pool, Keys full_keys);

// Gives the copies of these values the heat of their originals, as far as reads can.
void inherit_heat(Pool& pool, std::span<const ListedValue> originals);

}  // namespace npukit::store
