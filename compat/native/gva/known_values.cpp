#include "native/gva/known_values.h"

#include "base/prefetch.h"
#include "store/tiers/pool/reading.h"

namespace npukit::memcache {

void KnownValues::prefetch(std::span<const std::uint64_t> key_hashes) {
  for (const std::uint64_t hash : key_hashes) prefetch_line(&slots_[hash & (slots_.size() - 1)]);
  for (const std::uint64_t hash : key_hashes) {
    if (const KnownValue* const value = first_of(hash)) {
      prefetch_line(&value->key_hash);
      prefetch_line(&value->leases);
      prefetch_line(&value->pin_index);
    }
  }
}

KnownValue& KnownValues::remember(std::uint64_t key_hash, Gva gva, std::uint64_t size,
                                  Deadline now) {
  for (KnownValue* value = first_of(key_hash); value != nullptr; value = value->same_key) {
    if (value->gva == gva) return *value;
  }
  if (2 * (count() + 1) >= slots_.size()) rebuild_slots();
  if (spare_.empty()) spare_.push_back(&records_.emplace_back());
  KnownValue& value = *unordered_.emplace_back(spare_.back());
  spare_.pop_back();
  value = {.key_hash = key_hash, .gva = gva, .size = size, .expires = now};
  link(value);
  return value;
}

void KnownValues::index_leases() {
  if (new_leases_.empty()) return;
  const std::vector<NewLease> leases = std::exchange(new_leases_, {});
  std::vector<std::uint64_t> hashes(leases.size());
  std::ranges::transform(leases, hashes.begin(), &NewLease::key_hash);
  prefetch(hashes);
  for (const NewLease& lease : leases) {
    KnownValue& value = remember(lease.key_hash, lease.gva, lease.size, lease.start);
    value.found = lease.found;
    value.role = KnownValue::Role::Readable;
    // A pin never moves between cells, where an evictor's scan could miss it.
    if (value.cell == nullptr) {
      value.cell = lease.cell;
    } else {
      cells.unpin(lease.cell);
    }
    grant(value, lease.start, lease.end);
  }
}

void KnownValues::grant(KnownValue& value, Deadline start, Deadline end) {
  if (value.has_expired(start)) value.leases = 0;
  ++value.leases;
  value.expires = std::max(value.expires, end);
  keep_pinned(value, value.expires);
}

void KnownValues::link(KnownValue& value) {
  Slot& slot = slot_of(value.key_hash);
  slot.key_hash = value.key_hash;
  value.same_key = std::exchange(slot.first, &value);
}

void KnownValues::rebuild_slots() {
  slots_ = std::vector<Slot>(std::bit_ceil(3 * (count() + 64)));
  for (KnownValue& value : records_) {
    if (value.gva != 0) link(value);
  }
}

KnownValue* KnownValues::at(Gva address) {
  index_leases();
  for (KnownValue* const value : unordered_) by_address_.emplace(value->gva, value);
  unordered_.clear();
  const auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return nullptr;
  KnownValue* const value = std::prev(after)->second;
  return address - value->gva < std::max<std::uint64_t>(value->size, 1) ? value : nullptr;
}

void KnownValues::keep_pinned(KnownValue& value, Deadline until) {
  if (value.pin_index != KnownValue::kUnpinned) {
    value.pinned_until = std::max(value.pinned_until, until);
    return;
  }
  value.pinned_until = until;
  value.pin_index = pinned_.size();
  pinned_.push_back(&value);
}

void KnownValues::unpin(KnownValue& value) {
  if (value.pin_index != KnownValue::kUnpinned) {
    pinned_.back()->pin_index = value.pin_index;
    pinned_[std::exchange(value.pin_index, KnownValue::kUnpinned)] = pinned_.back();
    pinned_.pop_back();
  }
  drop_pin_if_unused(value);
}

void KnownValues::drop_pin_if_unused(KnownValue& value) {
  if (!value.is_idle()) return;
  if (value.cell != nullptr) cells.unpin(std::exchange(value.cell, nullptr));
  if (value.remote) value.remote->pin.reset();
}

bool KnownValues::begin_copy(KnownValue& value) {
  if (!value.remote && value.cell == nullptr) {
    value.cell = cells.pin(value.found.id);
    fence_pins();
    if (value.cell == nullptr || !is_still_stored(pool_, value.found)) {
      drop_pin_if_unused(value);
      return false;
    }
  }
  ++value.copies;
  return true;
}

void KnownValues::end_copy(KnownValue& value) {
  --value.copies;
  drop_pin_if_unused(value);
}

Deadline KnownValues::expire(Deadline now) {
  index_leases();
  Deadline next = Deadline::max();
  for (std::size_t at = pinned_.size(); at-- > 0;) {
    KnownValue& value = *pinned_[at];
    if (value.pinned_until <= now) {
      unpin(value);
    } else {
      next = std::min(next, value.pinned_until);
    }
  }
  return next;
}

// The older half of the idle values goes. Their addresses then fail like any unknown one.
void KnownValues::trim() {
  constexpr std::size_t kMaxNewLeases = 4096;
  if (new_leases_.size() > kMaxNewLeases) index_leases();
  if (count() <= limit_) return;
  std::vector<Deadline> ages;
  for (const KnownValue& value : records_) {
    if (value.gva != 0 && value.is_idle()) ages.push_back(value.expires);
  }
  if (!ages.empty()) {
    const auto middle = ages.begin() + std::ssize(ages) / 2;
    std::ranges::nth_element(ages, middle);
    const auto is_old = [&](const KnownValue* value) {
      return value->is_idle() && value->expires <= *middle;
    };
    std::erase_if(unordered_, is_old);
    std::erase_if(by_address_, [&](const auto& pair) { return is_old(pair.second); });
    for (KnownValue& value : records_) {
      if (value.gva != 0 && is_old(&value)) *spare_.emplace_back(&value) = {};
    }
    rebuild_slots();
  }
  limit_ = std::max(kMinLimit, 2 * count());
}

}  // namespace npukit::memcache
