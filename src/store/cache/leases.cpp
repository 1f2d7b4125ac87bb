#include "store/cache/leases.h"

#include "store/core/fan_out.h"
#include "store/tiers/pool/runs.h"

namespace npukit::store {
namespace {

// A source cannot tell a reader that is slow from one that is stuck. Past this the value may be
// evicted there, and reading it is then a miss.
constexpr std::chrono::minutes kMaxRemoteLease{10};

void read_remote_ranges(Source& source, std::span<const RangeRead> items, Indices indices,
                        std::span<Status> results) {
  std::vector<ReadRequest> reads;
  for (const std::uint32_t i : indices) {
    const RangeRead& item = items[i];
    reads.push_back({item.remote->key, item.pieces, item.memory,
                     ValueOffset{item.remote->serial, item.offset}});
  }
  Statuses read = items[indices.front()].remote->tier->read(source, reads);
  // Another replica could hold other bytes, so the rest of the value is lost with its source.
  for (Status& status : read) {
    if (!status && is_unreachable(status.error())) status.error().code = ErrorCode::NotFound;
  }
  scatter(std::move(read), indices, results);
}

}  // namespace

std::vector<Result<LeaseState>> lease_in_pool(Cache& cache, Keys keys, Purpose purpose) {
  std::vector<Result<LeaseState>> leases;
  leases.reserve(keys.size());
  for (Result<Pinned>& pinned : pin_values(cache.pool, cache.space, keys, purpose)) {
    leases.push_back(std::move(pinned).map([&](Pinned&& value) {
      return LeaseState{cache.shared_from_this(), std::move(value.pin), value.size, value.found.id};
    }));
  }
  return leases;
}

std::vector<Result<LeaseState>> lease_at(Cache& cache, Tier& tier, Source& source, Keys keys,
                                         std::chrono::milliseconds duration) {
  std::vector<Result<LeaseState>> leases;
  leases.reserve(keys.size());
  for (Result<RemotePin>& pinned : tier.pin(source, keys, duration)) {
    leases.push_back(std::move(pinned).map([&](RemotePin&& pin) {
      auto value = std::make_shared<RemoteValue>(RemoteValue{&tier, source.shared_from_this(),
                                                             std::string(keys[leases.size()]),
                                                             pin.serial, pin.size});
      return LeaseState{cache.shared_from_this(), std::move(pin.pin), pin.size, 0,
                        std::move(value)};
    }));
  }
  return leases;
}

std::vector<Result<LeaseState>> lease_values(Cache& cache, Keys keys) {
  const auto from_pool = [&](Keys some, Flow flow) {
    std::vector<Result<LeaseState>> leases = lease_in_pool(cache, some, Purpose::Read);
    Traffic::Flow hits;
    for (const Result<LeaseState>& lease : leases) {
      if (lease) hits = {hits.values + 1, hits.bytes + lease->size};
    }
    cache.pool.metrics.count(flow, hits.values, hits.bytes);
    return leases;
  };
  const auto from_source = [&](Tier& tier, Source& source, Keys some) {
    return lease_at(cache, tier, source, some, kMaxRemoteLease);
  };
  return read_through_tiers(cache, keys, from_pool, from_source);
}

void read_ranges(Pool& pool, std::span<const RangeRead> items, std::span<Status> results) {
  const auto timer = pool.metrics.time(Timed::Get);
  const auto arenas = pool.arenas.current();
  if (!arenas) {
    std::ranges::fill(results, Status(Failure(arenas.error())));
    return;
  }
  EntryPlan plan(pool, *arenas, items.size());
  FanOut<Source> sources;
  const auto add = [&](std::uint32_t i) -> Status {
    const RangeRead& item = items[i];
    if (item.remote != nullptr) {
      NPUKIT_TRY(validated_range(item, item.remote->size));
      sources.add(*item.remote->source, i);
      return {};
    }
    const std::uint64_t size = pool.index.entries[item.entry].size.load(std::memory_order_relaxed);
    NPUKIT_ASSIGN(const Range range, validated_range(item, size));
    NPUKIT_ASSIGN(const std::optional<int> device, pool.copier.device_of(item));
    plan.add(i, item.entry, range, item.pieces, device);
    return {};
  };
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    if (results[i]) results[i] = add(i);
  }
  for (auto& fault : plan.run(Direction::FromPool)) {
    results[fault.item] = Failure(std::move(fault.error));
  }
  sources.run([&](Source& source, Indices indices) {
    read_remote_ranges(source, items, indices, results);
  });
}

Result<Held> whole_value(Pool& pool, LeaseState lease) {
  if (!lease.remote) {
    NPUKIT_ASSIGN(auto pieces, pieces_of(pool, lease.entry));
    return Held{std::move(lease.pin), std::move(pieces), lease.size};
  }
  NPUKIT_ASSIGN(Buffer copy, Buffer::allocate(lease.size));
  const Piece piece{copy.bytes().data(), copy.bytes().size()};
  const RangeRead whole{0, lease.remote.get(), 0, {&piece, 1}, Memory::Host};
  Status read;
  read_ranges(pool, {&whole, 1}, {&read, 1});
  NPUKIT_TRY(read);
  return Held{std::make_shared<Buffer>(std::move(copy)), {{piece.data, piece.size}}, lease.size};
}

}  // namespace npukit::store
