#include "store/agent/value_copier.h"

#include <map>

#include "store/cache/ranking.h"

namespace npukit::store {
namespace {

// Reserved space cannot be evicted for the host's own puts, so a copy takes little at a time.
constexpr std::uint64_t kMaxCopyStepBytes = 32 * kMiB;
constexpr std::uint64_t kCopyStepsPerPool = 8;
constexpr std::chrono::seconds kSendTimeout{5};

Failure removed_meanwhile() { return fail(ErrorCode::NotFound, "the value has been removed"); }

// Tells what a list of removals takes.
class RemovalIndex {
 public:
  explicit RemovalIndex(Removals removals) {
    for (const Removal& removal : removals) {
      WallTime& until = removal.of == Removal::Of::Key         ? keys_[removal.target]
                        : removal.of == Removal::Of::Namespace ? spaces_[removal.target.low]
                                                               : everything_;
      until = std::max(until, removal.time);
    }
  }
  bool takes(std::string_view key, WallTime put_at) {
    const FullKey full = FullKey::parse(key);
    return put_at <= std::max({everything_, spaces_[full.space], keys_[Digest::of(full)]});
  }

 private:
  std::unordered_map<Digest, WallTime, Digest::Hash> keys_;
  std::map<NamespaceId, WallTime> spaces_;
  WallTime everything_ = 0;
};

}  // namespace

struct ValueCopier::Transfer {
  const std::vector<Removal>& removals;
  std::shared_ptr<Peer> source;
  // The source listed the values after this time, so their times here err towards earlier.
  WallTime asked_at = 0;
  std::vector<ListedValue> values;
  std::vector<std::string_view> keys;
  Statuses results;
  std::map<NamespaceId, OpenNamespace> spaces;

  [[nodiscard]] WallTime put_at(std::uint32_t i) const {
    return std::max<WallTime>(asked_at - values[i].age_ns, 1);
  }
  [[nodiscard]] std::vector<std::string_view> keys_at(Indices indices) const {
    return pick(Keys(keys), indices);
  }
};

void ValueCopier::note_removals(Removals removals) {
  const std::scoped_lock lock(mutex_);
  for (std::vector<Removal>& noted : removals_)
    noted.insert(noted.end(), removals.begin(), removals.end());
}

Statuses ValueCopier::copy(std::uint64_t pool_id, Keys keys, Older older) {
  // The host may have joined only just now.
  for (const bool catches_up : {false, true}) {
    if (catches_up) host_.act(Action::Refresh, {});
    const std::shared_ptr<const ClusterView> view = cache_.cluster.view();
    for (const std::shared_ptr<Host>& host : view->others) {
      if (host->pool_id == pool_id) return copy(*host, keys, older);
    }
  }
  return {keys.size(), fail(ErrorCode::Unreachable, "it does not know the other host")};
}

Statuses ValueCopier::copy(Host& source, Keys keys, Older older) {
  std::unique_lock lock(mutex_);
  const auto noted = removals_.emplace(removals_.end());
  lock.unlock();
  const auto stop_noting = [&](void*) {
    const std::scoped_lock ending(mutex_);
    removals_.erase(noted);
  };
  const std::unique_ptr<void, decltype(stop_noting)> guard(this, stop_noting);

  Transfer transfer{*noted};
  if (const Status ran = run(transfer, source, keys, older); !ran) return {keys.size(), ran};
  std::unordered_map<std::string_view, const Status*> by_key;
  for (std::size_t i = 0; i < transfer.keys.size(); ++i)
    by_key.emplace(transfer.keys[i], &transfer.results[i]);
  Statuses results;
  for (const std::string_view key : keys)
    results.push_back(by_key.contains(key) ? *by_key[key] : no_such_key());
  return results;
}

// It goes past Host::ask, since a failed copy is no reason for reads to skip the source.
Status ValueCopier::run(Transfer& transfer, Host& source, Keys keys, Older older) {
  if (!is_in_touch()) return fail(ErrorCode::Unreachable, "it may have missed a removal");
  NPUKIT_ASSIGN(transfer.source, source.peer());
  NPUKIT_TRY(transfer.source->act(Action::Refresh, {}).front());
  transfer.asked_at = pool_.clock.tick();
  NPUKIT_ASSIGN(Listing listing, transfer.source->list(keys, 0, Deadline::max()));
  transfer.values = std::move(listing.values);
  for (std::uint32_t i = 0; i < transfer.values.size(); ++i) {
    transfer.keys.push_back(transfer.values[i].key);
    transfer.results.push_back(open_namespace(transfer, i));
  }
  make_way(transfer, older);

  const auto own = host_.describe(transfer.keys);
  const std::uint64_t step_bytes =
      std::min(kMaxCopyStepBytes, memory_.capacity() / kCopyStepsPerPool);
  std::vector<std::uint32_t> step;
  std::uint64_t bytes = 0;
  for (std::uint32_t i = 0; i < own.size(); ++i) {
    if (own[i] || !transfer.results[i]) continue;
    if (bytes + transfer.values[i].size > step_bytes) {
      fetch(transfer, std::exchange(step, {}));
      bytes = 0;
    }
    step.push_back(i);
    bytes += transfer.values[i].size;
  }
  fetch(transfer, step);
  inherit_heat(pool_, transfer.values);
  retain(transfer);
  host_.act(Action::Ping, {});  // This publishes the copies.
  return {};
}

Status ValueCopier::open_namespace(Transfer& transfer, std::uint32_t value) {
  const std::string& name = transfer.values[value].space_name;
  const NamespaceId id = FullKey::parse(transfer.keys[value]).space;
  OpenNamespace& space = transfer.spaces[id];
  if (!space) {
    const bool is_named = check_namespace_name(name) && namespace_id(name) == id;
    NPUKIT_ASSIGN(space, pool_.open_namespace(id, is_named ? name : ""));
  }
  if (transfer.put_at(value) > space->record->dead_until(pool_.clock)) return {};
  return fail(ErrorCode::Incompatible, "it has dropped the values that are as old");
}

// A value that is replaced passes its retention on.
void ValueCopier::make_way(Transfer& transfer, Older older) {
  if (older == Older::Stays) return;
  const auto own = host_.describe(transfer.keys);
  std::vector<Removal> removals;
  for (std::uint32_t i = 0; i < own.size(); ++i) {
    if (!transfer.results[i] || !own[i] || own[i]->put_at + kSamePutNs >= transfer.put_at(i))
      continue;
    removals.push_back(Removal::of_key(Digest::of(transfer.keys[i]), own[i]->put_at));
    const auto replaced = list_values(pool_, {&transfer.keys[i], 1});
    std::uint64_t& retained_ms = transfer.values[i].retained_ms;
    if (replaced && !replaced->empty())
      retained_ms = std::max(retained_ms, replaced->front().retained_ms);
  }
  if (!removals.empty()) host_.remove(removals, RemovalScope::ThisHost);
}

void ValueCopier::fetch(Transfer& transfer, Indices values) {
  if (values.empty()) return;
  std::vector<std::uint64_t> sizes;
  for (const std::uint32_t i : values) sizes.push_back(transfer.values[i].size);
  std::vector<Result<Incoming>> reserved = host_.reserve(transfer.keys_at(values), sizes);
  std::vector<std::uint32_t> places;
  std::vector<Fetch> fetches;
  for (std::uint32_t at = 0; at < values.size(); ++at) {
    const std::uint32_t i = values[at];
    if (reserved[at]) {
      places.push_back(at);
      fetches.push_back(
          {transfer.keys[i], reserved[at]->pieces, ValueOffset{transfer.values[i].serial}});
    } else if (reserved[at].error().code != ErrorCode::AlreadyExists) {
      transfer.results[i] = Failure(reserved[at].error());
    }
  }
  Statuses fetched = transfer.source->fetch(fetches);
  std::vector<std::uint32_t> whole;
  std::vector<Incoming> incoming;
  for (std::size_t n = 0; n < places.size(); ++n) {
    const std::uint32_t i = values[places[n]];
    transfer.results[i] = std::move(fetched[n]);
    if (!transfer.results[i]) continue;
    whole.push_back(i);
    incoming.push_back(std::move(*reserved[places[n]]));
    incoming.back().put_at = transfer.put_at(i);
  }
  commit(transfer, whole, std::move(incoming));
}

void ValueCopier::commit(Transfer& transfer, Indices values, std::vector<Incoming> fetched) {
  const std::scoped_lock lock(mutex_);
  RemovalIndex removed(transfer.removals);
  // A value that was put here meanwhile may be on the disk by now, and must not be replaced.
  const auto own = host_.describe(transfer.keys_at(values));
  std::vector<std::uint32_t> wanted;
  std::vector<Incoming> incoming;
  for (std::size_t at = 0; at < values.size(); ++at) {
    const std::uint32_t i = values[at];
    if (removed.takes(transfer.keys[i], transfer.put_at(i))) {
      transfer.results[i] = removed_meanwhile();
    } else if (!is_in_touch()) {
      transfer.results[i] = fail(ErrorCode::Unreachable, "it may have missed a removal");
    } else if (!own[at]) {
      wanted.push_back(i);
      incoming.push_back(std::move(fetched[at]));
    }
  }
  if (wanted.empty()) return;
  scatter(memory_.commit(incoming), wanted, transfer.results);
  // The pool drops a value that it may have a removal for, and calls that a success.
  const auto stored = memory_.describe(transfer.keys_at(wanted));
  for (std::size_t at = 0; at < wanted.size(); ++at) {
    Status& result = transfer.results[wanted[at]];
    if (result && !stored[at]) result = fail(ErrorCode::Busy, "it could not keep the value");
  }
}

void ValueCopier::retain(Transfer& transfer) {
  std::map<std::uint64_t, std::vector<std::uint32_t>> by_time;
  for (std::uint32_t i = 0; i < transfer.values.size(); ++i) {
    if (transfer.results[i]) by_time[transfer.values[i].retained_ms].push_back(i);
  }
  for (const auto& [retained_ms, values] : by_time) {
    const std::chrono::nanoseconds passed(pool_.clock.now() - transfer.asked_at);
    const auto left = std::chrono::milliseconds(retained_ms) -
                      std::chrono::ceil<std::chrono::milliseconds>(passed);
    if (left.count() > 0)
      scatter(host_.retain(transfer.keys_at(values), left), values, transfer.results);
  }
}

// A host that fails here finds the later put when it checks its hot copies.
void ValueCopier::send_to_holders(Keys keys, const std::stop_token& stop) {
  const std::vector<KeyRecord> records = cache_.cluster.find_copies(keys);
  const std::shared_ptr<const ClusterView> view = cache_.cluster.view();
  std::map<Host*, std::vector<std::string_view>> by_host;
  for (const KeyRecord& record : records) {
    const auto host = view->by_incarnation.find(record.holder);
    if (host != view->by_incarnation.end()) by_host[host->second.get()].push_back(keys[record.key]);
  }
  for (const auto& [host, held] : by_host) {
    if (stop.stop_requested()) return;
    if (const auto peer = host->peer(); peer && !host->is_down())
      std::ignore =
          (*peer)->copy_from(pool_.attachment->pool_id(), held, Clock::now() + kSendTimeout);
  }
}

std::vector<ValueCopier::Original> ValueCopier::locate(Keys keys) {
  std::vector<Original> originals(keys.size());
  const std::vector<KeyRecord> records = cache_.cluster.find_copies(keys);
  const std::shared_ptr<const ClusterView> view = cache_.cluster.view();
  for (KeyRecord record : records) {
    const auto host = view->by_incarnation.find(record.holder);
    if (host == view->by_incarnation.end() || host->second->is_down()) continue;
    record.info.put_at =
        std::clamp<WallTime>(record.info.put_at, 0, kEndOfTime - 1) + pool_.control.clock_offset;
    Original& latest = originals[record.key];
    // Of one put's copies, one in memory is the best.
    const WallTime margin = record.info.tier == TierKind::Memory ? -kSamePutNs : kSamePutNs;
    const bool is_better = record.info.tier == latest.info.tier
                               ? record.info.put_at > latest.info.put_at
                               : record.info.put_at > latest.info.put_at + margin;
    if (!latest.host || is_better) latest = {host->second, record.info};
  }
  return originals;
}

void ValueCopier::copy(std::span<const Original> originals, Keys keys, Older older) {
  // One host at a time keeps the reserved space small.
  std::map<Host*, std::vector<std::uint32_t>> by_host;
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    if (originals[i].host) by_host[originals[i].host.get()].push_back(i);
  }
  const auto is_on_disk = [&](std::uint32_t i) { return originals[i].info.tier == TierKind::Disk; };
  for (const auto& [host, some] : by_host) {
    if (std::ranges::any_of(some, is_on_disk)) host->act(Action::Prefetch, pick(keys, some));
    copy(*host, pick(keys, some), older);
  }
}

}  // namespace npukit::store
