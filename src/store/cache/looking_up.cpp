#include "store/cache/looking_up.h"

#include "store/tiers/pool/reading.h"

namespace npukit::store {
namespace {

// Calls visit(index, found) for each key until it returns false.
template <typename Visit>
void look_up_in_pool(const Pool& pool, Keys keys, Visit visit) {
  in_span("npukit.look_up", [&] {
    std::array<Found, 64> found;
    for (std::size_t start = 0; start < keys.size(); start += found.size()) {
      const std::size_t count = std::min(found.size(), keys.size() - start);
      pool.index.keys.find(keys.subspan(start, count), found);
      for (std::size_t i = 0; i < count; ++i) {
        if (!visit(start + i, static_cast<bool>(found[i]))) return;
      }
    }
  });
}

}  // namespace

std::vector<bool> find_stored(Cache& cache, Keys keys) {
  const auto timer = cache.pool.metrics.time(Timed::LookUp);
  std::vector<bool> stored(keys.size());
  std::size_t hits = 0;
  look_up_in_pool(cache.pool, keys, [&](std::size_t i, bool found) {
    stored[i] = found;
    hits += found ? 1 : 0;
    return true;
  });
  if (hits == keys.size() || !cache.has_other_tiers()) return stored;

  const auto missing = indices_where(keys.size(), [&](std::uint32_t i) { return !stored[i]; });
  const Locations where = cache.locate(keys, missing, Copies::Nearest, TimeoutKind::LookUp);
  for (const Location& copy : where.found_so_far()) stored[copy.key] = true;
  return stored;
}

std::size_t count_leading(Cache& cache, Keys keys) {
  if (cache.has_other_tiers()) {
    const std::vector<bool> stored = find_stored(cache, keys);
    return std::find(stored.begin(), stored.end(), false) - stored.begin();
  }
  // With the pool alone, the first miss ends the search.
  const auto timer = cache.pool.metrics.time(Timed::LookUp);
  std::size_t length = 0;
  look_up_in_pool(cache.pool, keys, [&](std::size_t, bool found) {
    length += found ? 1 : 0;
    return found;
  });
  return length;
}

std::vector<std::vector<Replica>> list_replicas(Cache& cache, Keys keys, Copies copies,
                                                TimeoutKind timeout) {
  const std::uint32_t rank = cache.pool.rank();
  std::vector<std::vector<Replica>> replicas(keys.size());
  const std::vector<Found> found = find_all(cache.pool, keys);
  const auto asked = indices_where(keys.size(), [&](std::uint32_t i) {
    const std::optional<ObjectInfo> info = describe(cache.pool, found[i]);
    if (info) replicas[i].push_back({rank, TierKind::Memory, info->size});
    return !info || copies != Copies::Nearest;
  });
  const Locations where = cache.locate(keys, asked, copies, timeout);
  for (const auto& [key, tier, source, info] : where.found_so_far()) {
    // A host has one replica of a key, even if both its memory and its disk hold the value.
    if (source->is_local && !replicas[key].empty()) continue;
    replicas[key].push_back({source->is_local ? rank : source->rank, info.tier, info.size});
  }
  return replicas;
}

}  // namespace npukit::store
