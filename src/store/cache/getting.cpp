#include "store/cache/getting.h"

#include "store/tiers/pool/reading.h"

namespace npukit::store {

Statuses get_values(Cache& cache, std::span<const GetItem> items, const Located* located) {
  const auto timer = cache.pool.metrics.time(Timed::Get);
  const auto from_pool = [&](std::span<const GetItem> some, Flow flow) {
    return read_batch(cache.pool, cache.space, some, flow);
  };
  const auto from_source = [](Tier& tier, Source& source, std::span<const GetItem> some) {
    std::vector<ReadRequest> reads;
    reads.reserve(some.size());
    for (const GetItem& item : some) reads.push_back({item.key, item.pieces, item.memory});
    return tier.read(source, reads);
  };
  return read_through_tiers(cache, items, from_pool, from_source, located);
}

Status get_value(Cache& cache, const GetItem& item) {
  if (is_direct(item)) {
    Status read = read_directly(cache.pool, cache.space, item);
    if (!is_miss(read)) return read;
  }
  return std::move(get_values(cache, {&item, 1}).front());
}

SizedGet::SizedGet(Cache& cache, Keys keys) : cache_(cache), keys_(keys), sizes_(keys.size()) {
  const std::vector<Found> found = find_all(cache.pool, cache.space, keys);
  missing_.indices = indices_where(keys.size(), [&](std::uint32_t i) {
    const std::optional<ObjectInfo> info = describe(cache.pool, found[i]);
    if (info) sizes_[i] = info->size;
    return !info;
  });
  missing_.where = cache.locate(keys, missing_.indices, Copies::Nearest, TimeoutKind::Transfer);
  for (const std::uint32_t i : missing_.indices) {
    if (!missing_.where.of(i).empty()) sizes_[i] = missing_.where.of(i).front().info.size;
  }
}

Statuses SizedGet::into(std::span<const Piece> buffers) const {
  if (keys_.size() == 1 && missing_.indices.empty())
    return {get_value(cache_, {keys_.front(), buffers})};
  std::vector<GetItem> items(keys_.size());
  for (std::size_t i = 0; i < items.size(); ++i) items[i] = {keys_[i], buffers.subspan(i, 1)};
  return get_values(cache_, items, &missing_);
}

}  // namespace npukit::store
