#include "store/cache/looking_up.h"

#include "store/cache/walk.h"
#include "store/tiers/pool/reading.h"

namespace npukit::store {
namespace {

// Calls visit(index, found) for each key until it returns false.
template <typename Visit>
void look_up_in_pool(const Cache& cache, Keys keys, Visit visit) {
  in_span("npukit.look_up", [&] {
    std::array<Found, 64> found;
    for (std::size_t start = 0; start < keys.size(); start += found.size()) {
      const std::size_t count = std::min(found.size(), keys.size() - start);
      cache.pool.index.find(cache.space, keys.subspan(start, count), found);
      for (std::size_t i = 0; i < count; ++i) {
        if (!visit(start + i, static_cast<bool>(found[i]))) return;
      }
    }
  });
}

struct Search {
  std::vector<bool> stored;
  std::size_t hits = 0;
  Locations where;
};

Search search_tiers(Cache& cache, Keys keys) {
  const auto timer = cache.pool.metrics.time(Timed::LookUp);
  std::vector<bool> stored(keys.size());
  std::size_t hits = 0;
  look_up_in_pool(cache, keys, [&](std::size_t i, bool found) {
    stored[i] = found;
    hits += found ? 1 : 0;
    return true;
  });
  if (hits == keys.size() || !cache.has_other_tiers()) return {std::move(stored), hits};

  const auto missing = indices_where(keys.size(), [&](std::uint32_t i) { return !stored[i]; });
  Locations where = cache.locate(keys, missing, Copies::Nearest, TimeoutKind::LookUp);
  for (const Location& copy : where.found_so_far()) {
    hits += stored[copy.key] ? 0 : 1;
    stored[copy.key] = true;
  }
  return {std::move(stored), hits, std::move(where)};
}

}  // namespace

Findings find_copies(Cache& cache, Keys keys, AskAbout asked, Copies copies, TimeoutKind timeout) {
  Findings findings;
  findings.in_pool.reserve(keys.size());
  for (const Found& found : find_all(cache.pool, cache.space, keys)) {
    findings.in_pool.push_back(describe(cache.pool, found));
  }
  if (!cache.has_other_tiers()) return findings;
  const auto indices = indices_where(keys.size(), [&](std::uint32_t i) {
    return asked == AskAbout::EveryKey || !findings.in_pool[i];
  });
  findings.where = cache.locate(keys, indices, copies, timeout);
  return findings;
}

void count_look_ups(Cache& cache, Keys keys, Indices misses, const Locations& where) {
  cache.look_ups.count(keys.size() - misses.size(), misses.size());
  cache.look_ups.count_reasons(misses.size(), [&](std::uint64_t n) {
    return reason_for_miss(cache, keys[misses[n]], misses[n], where);
  });
}

std::optional<ObjectInfo> find_info(Cache& cache, std::string_view key) {
  constexpr std::array<std::uint32_t, 1> kOnlyKey{0};
  std::optional<ObjectInfo> info = describe(cache.pool, cache.space, key);
  Locations where;
  if (!info && cache.has_other_tiers()) {
    where = cache.locate({&key, 1}, kOnlyKey, Copies::Nearest, TimeoutKind::LookUp);
    if (!where.of(0).empty()) info = {where.of(0).front().info.size};
  }
  count_look_ups(cache, {&key, 1}, info ? Indices() : Indices(kOnlyKey), where);
  return info;
}

std::vector<bool> probe(Cache& cache, Keys keys) { return search_tiers(cache, keys).stored; }

std::vector<bool> find_stored(Cache& cache, Keys keys) {
  Search search = search_tiers(cache, keys);
  cache.look_ups.count(search.hits, keys.size() - search.hits);
  std::uint32_t next = 0;
  std::uint64_t passed = 0;
  cache.look_ups.count_reasons(keys.size() - search.hits, [&](std::uint64_t n) {
    for (; passed <= n; ++next) passed += search.stored[next] ? 0 : 1;
    return reason_for_miss(cache, keys[next - 1], next - 1, search.where);
  });
  return std::move(search.stored);
}

std::size_t count_leading(Cache& cache, Keys keys) {
  Search search;
  std::uint32_t length = 0;
  if (cache.has_other_tiers()) {
    search = search_tiers(cache, keys);
    length = std::find(search.stored.begin(), search.stored.end(), false) - search.stored.begin();
  } else {
    // With the pool alone, the first miss ends the search.
    const auto timer = cache.pool.metrics.time(Timed::LookUp);
    look_up_in_pool(cache, keys, [&](std::size_t, bool found) {
      length += found ? 1 : 0;
      return found;
    });
  }
  cache.look_ups.count(length, keys.size() - length);
  cache.look_ups.count_reasons(keys.size() - length, [&](std::uint64_t n) {
    const auto reason = [&](std::uint32_t i) {
      return reason_for_miss(cache, keys[i], i, search.where);
    };
    // A key that is stored is lost to the gap before it.
    const KeyState own = reason(length + n);
    return own == KeyState::Stored ? reason(length) : own;
  });
  return length;
}

std::vector<std::vector<Replica>> list_replicas(Cache& cache, Keys keys, Copies copies,
                                                TimeoutKind timeout) {
  const std::uint32_t rank = cache.pool.rank();
  std::vector<std::vector<Replica>> replicas(keys.size());
  const AskAbout asked = copies == Copies::Nearest ? AskAbout::PoolMisses : AskAbout::EveryKey;
  const auto [in_pool, where] = find_copies(cache, keys, asked, copies, timeout);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (const auto& info = in_pool[i]) replicas[i].push_back({rank, TierKind::Memory, info->size});
  }
  for (const auto& [key, tier, source, info] : where.found_so_far()) {
    // A host has one replica of a key, even if both its memory and its disk hold the value.
    if (source->is_local && !replicas[key].empty()) continue;
    replicas[key].push_back({source->is_local ? rank : source->rank, info.tier, info.size});
  }
  return replicas;
}

}  // namespace npukit::store
