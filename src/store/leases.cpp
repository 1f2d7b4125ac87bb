#include "store/leases.h"

#include "store/cluster/errands.h"
#include "store/cluster/transfers.h"
#include "store/plan.h"

namespace npukit::store {
namespace {

// A holder cannot tell a reader that is slow from one that is stuck. Past this the value may be
// evicted there, and reading it is then a miss.
constexpr std::chrono::minutes kLongestFarLease{10};

std::vector<Result<LeaseState>> lease_in_memory(Session& session, Keys keys, Flow flow) {
  std::vector<Result<LeaseState>> leases;
  leases.reserve(keys.size());
  Traffic::Flow hits;
  for (Result<Pinned>& pinned : pin_values(session, keys, Purpose::Read)) {
    leases.push_back(std::move(pinned).map([&](Pinned&& value) {
      hits = {hits.values + 1, hits.bytes + value.size};
      return LeaseState{session.shared_from_this(), std::move(value.pin), value.size,
                        value.found.id};
    }));
  }
  session.meter.count(flow, hits.values, hits.bytes);
  return leases;
}

std::vector<Result<LeaseState>> lease_far(Session& session, Keys keys) {
  std::vector<Result<LeaseState>> leases;
  for (Result<FarPin>& pinned : pin_far(session, keys, kLongestFarLease, OwnDisk::Use)) {
    leases.push_back(std::move(pinned).map([&](FarPin&& far) {
      return LeaseState{session.shared_from_this(), std::move(far.pin), far.value->size, 0,
                        far.value};
    }));
  }
  return leases;
}

}  // namespace

std::vector<Result<LeaseState>> lease_values(Session& session, Keys keys) {
  return lease_from_tiers<LeaseState>(
      session, keys, [&](Keys some, Flow flow) { return lease_in_memory(session, some, flow); },
      [&](Keys some) { return lease_far(session, some); });
}

void read_ranges(Session& session, std::span<const RangeRead> items, std::span<Status> results) {
  const auto timer = session.meter.time(Timed::Get);
  const auto arenas = session.arenas.current();
  if (!arenas) {
    std::ranges::fill(results, Status(Failure(arenas.error())));
    return;
  }
  Plan plan(session, *arenas, items.size());
  Errands errands;
  const auto add = [&](std::uint32_t i) -> Status {
    const RangeRead& item = items[i];
    if (item.far != nullptr) {
      NPUKIT_TRY(validated_range(item, item.far->size));
      errands.add(*item.far->host, i);
      return {};
    }
    const std::uint64_t size =
        session.index.entries[item.entry].size.load(std::memory_order_relaxed);
    NPUKIT_ASSIGN(const Range range, validated_range(item, size));
    NPUKIT_ASSIGN(const std::optional<int> device, session.locate(item));
    plan.add(i, item.entry, range, item.pieces, device);
    return {};
  };
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    if (results[i]) results[i] = add(i);
  }
  for (auto& fault : plan.run(Direction::FromPool)) {
    results[fault.item] = Failure(std::move(fault.error));
  }

  errands.run([&](Host& host, std::span<const std::uint32_t> places) {
    std::vector<FetchItem> fetches;
    for (const std::uint32_t i : places) {
      const RangeRead& item = items[i];
      fetches.push_back(
          {item.far->key, item.pieces, item.memory, Fetch::Range{item.far->serial, item.offset}});
    }
    // Another replica could hold other bytes, so the rest of the value is lost with its host.
    std::vector<Status> fetched = fetch_from(session, host, fetches);
    for (Status& status : fetched) {
      if (!status && is_unreachable(status.error())) status.error().code = ErrorCode::NotFound;
    }
    scatter(std::move(fetched), places, results);
  });
}

Result<Held> whole_value(Session& session, LeaseState lease) {
  if (!lease.far) {
    NPUKIT_ASSIGN(auto pieces, pieces_of(session, lease.entry));
    return Held{std::move(lease.pin), std::move(pieces), lease.size};
  }
  NPUKIT_ASSIGN(Buffer copy, Buffer::allocate(lease.size));
  const Piece piece{copy.bytes().data(), copy.bytes().size()};
  const RangeRead whole{0, lease.far.get(), 0, {&piece, 1}, Memory::Host};
  Status read;
  read_ranges(session, {&whole, 1}, {&read, 1});
  NPUKIT_TRY(read);
  return Held{std::make_shared<Buffer>(std::move(copy)), {{piece.data, piece.size}}, lease.size};
}

}  // namespace npukit::store
