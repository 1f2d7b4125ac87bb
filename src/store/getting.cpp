#include "store/getting.h"

namespace npukit::store {
namespace {

// Calls visit(index, found) for each key until it returns false.
template <typename Visit>
void look_up(const Session& session, Keys keys, Visit visit) {
  in_span("npukit.look_up", [&] {
    std::array<Found, 64> found;
    for (std::size_t start = 0; start < keys.size(); start += found.size()) {
      const std::size_t count = std::min(found.size(), keys.size() - start);
      session.index.keys.find(keys.subspan(start, count), found);
      for (std::size_t i = 0; i < count; ++i) {
        if (!visit(start + i, static_cast<bool>(found[i]))) return;
      }
    }
  });
}

// fetch(places) gives the results of the items that the pool's memory lacks.
template <typename FetchMissing>
void get_from_tiers(Session& session, std::span<const GetItem> items, std::span<Status> results,
                    FetchMissing fetch) {
  const auto timer = session.meter.time(Timed::Get);
  read_batch(session, items, results, Flow::MemoryHit);
  if (session.links.reach_further()) {
    const std::vector<std::uint32_t> missing = places_of_misses<void>(results);
    if (!missing.empty()) scatter(fetch(missing), missing, results);
  }
  count_misses(session, std::ranges::count_if(results, is_miss<void>));
}

}  // namespace

void count_misses(const Session& session, std::uint64_t keys) {
  if (keys == 0) return;
  session.index.header.misses.fetch_add(keys, std::memory_order_relaxed);
  session.meter.count_misses(keys);
}

void get_values(Session& session, std::span<const GetItem> items, std::span<Status> results) {
  get_from_tiers(session, items, results, [&](std::span<const std::uint32_t> missing) {
    return fetch_values(session, pick(items, missing));
  });
}

Status get_value(Session& session, const GetItem& item) {
  if (is_direct(item)) {
    Status read = read_directly(session, item);
    if (!is_miss(read)) return read;
    if (!session.links.reach_further()) {
      count_misses(session, 1);
      return read;
    }
  }
  Status result;
  get_values(session, {&item, 1}, {&result, 1});
  return result;
}

SizedGet::SizedGet(Session& session, Keys keys)
    : session_(session), keys_(keys), sizes_(keys.size()) {
  const std::vector<Found> found = find_all(session, keys);
  missing_ = places_where(keys.size(), [&](std::uint32_t i) {
    const std::optional<ObjectInfo> info = describe(session, found[i]);
    if (info) sizes_[i] = info->size;
    return !info;
  });
  if (missing_.empty() || !session.links.reach_further()) return;
  where_ = locate_for_transfer(session, pick(keys, missing_));
  for (std::size_t at = 0; at < missing_.size(); ++at) {
    if (!where_->of(at).empty()) sizes_[missing_[at]] = where_->of(at).front().listing.size;
  }
}

std::vector<Status> SizedGet::into(std::span<const Piece> buffers) const {
  if (keys_.size() == 1 && !where_) return {get_value(session_, {keys_.front(), buffers})};
  std::vector<GetItem> items(keys_.size());
  for (std::size_t i = 0; i < items.size(); ++i) items[i] = {keys_[i], buffers.subspan(i, 1)};
  std::vector<Status> results(items.size());
  get_from_tiers(session_, items, results, [&](const std::vector<std::uint32_t>& missing) {
    const std::vector<GetItem> some = pick<GetItem>(items, missing);
    return where_ && missing == missing_ ? fetch_values(session_, some, *where_)
                                         : fetch_values(session_, some);
  });
  return results;
}

std::vector<bool> find_stored(Session& session, Keys keys) {
  const auto timer = session.meter.time(Timed::LookUp);
  std::vector<bool> stored(keys.size());
  std::size_t hits = 0;
  look_up(session, keys, [&](std::size_t i, bool found) {
    stored[i] = found;
    hits += found ? 1 : 0;
    return true;
  });
  if (hits == keys.size() || !session.links.reach_further()) return stored;

  const auto missing = places_where(keys.size(), [&](std::uint32_t i) { return !stored[i]; });
  const Whereabouts where(session.links, pick(keys, missing), Patience::LookUp,
                          Whereabouts::Wanted::Any);
  for (std::size_t at = 0; at < missing.size(); ++at) stored[missing[at]] = !where.of(at).empty();
  return stored;
}

std::size_t count_leading(Session& session, Keys keys) {
  if (session.links.reach_further()) {
    const std::vector<bool> stored = find_stored(session, keys);
    return std::find(stored.begin(), stored.end(), false) - stored.begin();
  }
  const auto timer = session.meter.time(Timed::LookUp);
  std::size_t length = 0;
  look_up(session, keys, [&](std::size_t, bool found) {
    length += found ? 1 : 0;
    return found;
  });
  return length;
}

std::vector<std::vector<Replica>> list_replicas(Session& session, Keys keys, Replicas wanted,
                                                Patience patience) {
  const std::uint32_t rank = rank_of(session.index.board);
  std::vector<std::vector<Replica>> replicas(keys.size());
  const std::vector<Found> found = find_all(session, keys);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::optional<ObjectInfo> info = describe(session, found[i]);
    if (info) replicas[i].push_back({rank, Tier::Memory, info->size});
  }
  if (!session.links.reach_further()) return replicas;

  const bool all = wanted == Replicas::All;
  const auto asked =
      places_where(keys.size(), [&](std::uint32_t i) { return all || replicas[i].empty(); });
  const Whereabouts where(session.links, pick(keys, asked), patience,
                          all ? Whereabouts::Wanted::All : Whereabouts::Wanted::Any);
  for (std::size_t at = 0; at < asked.size(); ++at) {
    std::vector<Replica>& known = replicas[asked[at]];
    for (const Copy& copy : where.of(at)) {
      if (copy.host->is_own() && !known.empty()) continue;
      known.push_back({copy.host->is_own() ? rank : copy.host->card.rank, copy.listing.tier,
                       copy.listing.size});
    }
  }
  return replicas;
}

}  // namespace npukit::store
