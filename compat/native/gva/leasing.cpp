#include "native/gva/gva_space.h"

namespace npukit::memcache {
namespace {

constexpr std::chrono::seconds kDefaultLease{10};
// vLLM-Ascend adds a lease for each request and removes one for each key, which leaves the rest to
// hold a shared prefix for minutes. So after a removal they pin a value only while it is read.
constexpr std::chrono::seconds kPinAfterUse{2};

Failure no_lease() { return fail(ErrorCode::Timeout, "the key has no lease, or it has expired"); }

// It is no miss, so that no other copy is leased instead.
Failure has_moved() {
  return fail(ErrorCode::SizeMismatch, "the value has moved since its key info was read");
}

}  // namespace

std::vector<Status> GvaSpace::lease_in_memory(Keys keys, Time duration, Flow flow) {
  std::vector<Status> results(keys.size());
  std::vector<Found> found = find_all(pool_, space_, keys);
  std::vector<PinCells::Cell*> cells(keys.size());
  const std::scoped_lock lock(mutex_);
  const Deadline now = Clock::now();
  wake_by(now + duration);
  known_.trim();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (found[i]) cells[i] = known_.cells.pin(found[i].id);
  }
  fence_pins();

  Traffic::Flow hits;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (cells[i] == nullptr || !is_still_stored(pool_, found[i])) {
      results[i] = found[i] && cells[i] == nullptr ? out_of_pins(pool_) : no_such_key();
      continue;
    }
    const Entry& entry = pool_.index.entries[found[i].id];
    const Gva gva = gva_of(found[i].stamp.serial());
    if (moved_since_reported(entry.hash, gva, flow == Flow::MemoryHit, now)) {
      results[i] = has_moved();
      continue;
    }
    const std::uint64_t size = entry.size.load(std::memory_order_relaxed);
    known_.add_lease(
        {entry.hash, gva, found[i], size, std::exchange(cells[i], nullptr), now, now + duration});
    found[hits.values++] = found[i];
    hits.bytes += size;
  }
  pool_.index.reads.append(std::span(found).first(hits.values));
  pool_.metrics.count(flow, hits.values, hits.bytes);
  for (PinCells::Cell* const spare : cells) {
    if (spare != nullptr) known_.cells.unpin(spare);
  }
  return results;
}

std::vector<Status> GvaSpace::lease_remote(store::Tier& tier, Source& source, Keys keys,
                                           Time duration) {
  // A value that the agent holds outside the pool has no address that other processes could use.
  if (source.is_local) return {keys.size(), no_such_key()};
  std::vector<Status> results(keys.size());
  std::vector<Result<LeaseState>> pins = lease_at(*cache_, tier, source, keys, duration);
  const std::scoped_lock lock(mutex_);
  const Deadline now = Clock::now();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!pins[i]) {
      results[i] = Failure(std::move(pins[i].error()));
      continue;
    }
    const std::shared_ptr<const RemoteValue>& remote = pins[i]->remote;
    const std::uint64_t hash = space_.key(keys[i]).hash;
    const WriteId id{source.pool_id, remote->serial};
    const Gva gva = name_remote(hash, remote->size, {id});
    if (gva == 0 || moved_since_reported(hash, gva, false, now)) {
      results[i] = has_moved();
      continue;
    }
    KnownValue& value = known_.remember(hash, gva, remote->size, now);
    const bool outlasts = !value.remote->pin || now + duration >= value.pinned_until;
    if (outlasts) value.remote->pin = std::move(pins[i]->pin);
    value.remote->replicas = {id};
    value.remote->value = remote;
    known_.grant(value, now, now + duration);
  }
  wake_by(now + duration);
  return results;
}

// A hot copy can become the nearest between a key's info and its lease. The caller has the address
// of the original, so that is leased if it is still there.
void GvaSpace::lease_as_reported(Keys keys, Time duration, std::span<Status> results) {
  const auto moved = indices_where(keys.size(), [&](std::uint32_t i) {
    return !results[i] && results[i].error().code == ErrorCode::SizeMismatch;
  });
  if (moved.empty()) return;
  const Locations where = cache_->locate(keys, moved, Copies::Reachable, TimeoutKind::Transfer);
  std::map<std::pair<store::Tier*, Source*>, std::vector<std::uint32_t>> by_source;
  std::unique_lock lock(mutex_);
  if (reported_.empty()) return;
  for (const Location& copy : where.found_so_far()) {
    const std::uint64_t hash = space_.key(keys[copy.key]).hash;
    ReportedAddress& reported = reported_[hash % reported_.size()];
    const KnownValue* const value = known_.at(reported.last_checked);
    const WriteId id{copy.source->pool_id, copy.info.serial};
    if (reported.key_hash != hash || value == nullptr || !value->remote ||
        std::ranges::count(value->remote->replicas, id) == 0) {
      continue;
    }
    reported.gva = std::exchange(reported.last_checked, 0);
    by_source[{copy.tier, copy.source}].push_back(copy.key);
  }
  lock.unlock();
  for (const auto& [place, indices] : by_source) {
    const auto leased = lease_remote(*place.first, *place.second, pick(keys, indices), duration);
    for (std::size_t at = 0; at < indices.size(); ++at) {
      if (leased[at]) results[indices[at]] = {};
    }
  }
}

std::vector<Status> GvaSpace::lease(Keys keys, Time duration) {
  if (duration == Time::zero()) duration = kDefaultLease;
  std::vector<Status> results = read_through_tiers(
      *cache_, keys, [&](Keys some, Flow flow) { return lease_in_memory(some, duration, flow); },
      [&](store::Tier& tier, Source& source, Keys some) {
        return lease_remote(tier, source, some, duration);
      });
  lease_as_reported(keys, duration, results);
  const auto missing = indices_of_misses<void>(results);
  if (missing.empty()) return results;
  const std::scoped_lock lock(mutex_);
  for (const std::uint32_t i : missing) {
    if (allocation_of(keys[i]) != nullptr) results[i] = fail(ErrorCode::Busy, "unfinished");
  }
  return results;
}

Status GvaSpace::release(Keys keys) {
  std::vector<std::uint64_t> hashes(keys.size());
  std::ranges::transform(keys, hashes.begin(),
                         [this](std::string_view key) { return space_.key(key).hash; });
  Status outcome;
  const std::scoped_lock lock(mutex_);
  const Deadline now = Clock::now();
  known_.prefetch(hashes);
  for (const std::uint64_t hash : hashes) {
    // If the key has had several values, each one's pin is cut short, and the oldest loses a lease.
    KnownValue* oldest = nullptr;
    for (KnownValue* value = known_.first_of(hash); value != nullptr; value = value->same_key) {
      if (value->leases == 0 || value->has_expired(now)) continue;
      value->pinned_until = std::min(value->pinned_until, now + kPinAfterUse);
      if (oldest == nullptr || value->expires < oldest->expires) oldest = value;
    }
    if (oldest == nullptr) {
      if (outcome) outcome = no_lease();
    } else if (--oldest->leases == 0) {
      oldest->expires = now;
      known_.unpin(*oldest);
    }
  }
  if (timer_.joinable()) wake_by(now + kPinAfterUse);
  return outcome;
}

Result<KnownValue*> GvaSpace::begin_read(Gva address, Deadline now) {
  KnownValue* const value = known_.at(address);
  if (value == nullptr) {
    if (allocation_at(address) == nullptr) return unknown(address);
    return fail(ErrorCode::Busy, "GVA {:#x} is in a value that has not been finished", address);
  }
  if (value->role == KnownValue::Role::Lapsed || value->has_expired(now)) return no_lease();
  const bool is_readable =
      value->role == KnownValue::Role::Readable && (!value->remote || value->remote->value);
  if (!is_readable || !known_.begin_copy(*value)) return unknown(address);
  if (value->leases != 0) known_.keep_pinned(*value, std::min(value->expires, now + kPinAfterUse));
  return value;
}

Status GvaSpace::read(std::span<const GvaCopy<Piece>> copies, Memory memory) {
  struct Reading {
    GvaSpace& space;
    std::vector<KnownValue*> values;
    ~Reading() {
      const std::scoped_lock lock(space.mutex_);
      for (KnownValue* const value : values) space.known_.end_copy(*value);
    }
  } reading{*this};
  reading.values.reserve(copies.size());
  std::vector<std::shared_ptr<const RemoteValue>> remote_values;
  std::vector<RangeRead> reads(copies.size());
  std::vector<Status> results(copies.size());
  {
    const std::scoped_lock lock(mutex_);
    const Deadline now = Clock::now();
    for (std::size_t i = 0; i < copies.size(); ++i) {
      const Result<KnownValue*> begun = begin_read(copies[i].address, now);
      if (!begun) {
        results[i] = Failure(begun.error());
        continue;
      }
      const KnownValue& value = *reading.values.emplace_back(*begun);
      const RemoteValue* remote =
          value.remote ? remote_values.emplace_back(value.remote->value).get() : nullptr;
      reads[i] = {value.found.id, remote, copies[i].address - value.gva, copies[i].pieces, memory};
      if (value.leases != 0) wake_by(value.pinned_until);
    }
  }
  read_ranges(pool_, reads, results);
  const auto failed = std::ranges::find(results, false, &Status::has_value);
  return failed == results.end() ? Status{} : std::move(*failed);
}

}  // namespace npukit::memcache
