#include "store/tiers/pool/index/key_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/ordering.h"
#include "base/prefetch.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {
namespace {

// A group is large enough to hide memory latency, and small enough to stay in the L1 cache.
constexpr std::size_t kGroupKeys = 32;

// At 2.5 keys a bucket, few of the buckets still to be split overflow their 7 slots.
std::uint64_t buckets_for(std::uint64_t objects) { return objects * 2 / 5; }

std::uint64_t make_slot(EntryId id, std::uint64_t hash) {
  return std::uint64_t{id} << 32 | static_cast<std::uint32_t>(hash);
}
EntryId id_of(std::uint64_t slot) { return slot >> 32; }
bool has_tag(std::uint64_t slot, std::uint64_t hash) {
  return static_cast<std::uint32_t>(slot) == static_cast<std::uint32_t>(hash);
}

// Returns the likeliest entry, or 0. It has no branches, since the slot is unpredictable.
EntryId likely_entry(const Bucket& bucket, std::uint64_t hash) {
  std::uint64_t likely = 0;
#pragma GCC unroll 7
  for (const auto& cell : bucket.slots) {
    const std::uint64_t slot = cell.load(kRelaxed);
    likely = std::max(likely, slot & -static_cast<std::uint64_t>(has_tag(slot, hash)));
  }
  return id_of(likely);
}

void clear(Bucket& bucket) {
  for (auto& slot : bucket.slots) slot.store(0, kRelease);
  bucket.overflow.store(0, kRelease);
}

}  // namespace

std::uint64_t KeyTable::max_buckets(std::uint64_t max_objects) {
  return kFirstBuckets + buckets_for(max_objects) + 1;
}

// No overflow bucket is empty, and a split holds a second copy of part of one chain.
std::uint64_t KeyTable::max_overflow_buckets(std::uint64_t max_objects) {
  return max_objects + max_objects / 7 + 2;
}

std::uint64_t KeyTable::overflow_bytes() const {
  return state_->overflow_buckets.load(kRelaxed) * sizeof(Bucket);
}

Found KeyTable::find(const Key& key) const {
  if (!is_valid_key(key.text)) return {};
  for (;;) {
    const Bucket& first = home(key.hash);
    const std::uint32_t version = first.version.load(kAcquire);
    for (const Bucket* bucket = &first; bucket != nullptr; bucket = next(*bucket)) {
#pragma GCC unroll 7
      for (const auto& cell : bucket->slots) {
        const std::uint64_t slot = cell.load(kAcquire);
        if (!has_tag(slot, key.hash) || slot == 0) continue;
        entries_.prefetch(id_of(slot), key.text.size());
        if (const Found found = entries_.match(id_of(slot), key)) return found;
      }
    }
    // A miss counts unless the key may have moved, or the chain changed, during the search.
    if (first.version.load(kAcquire) == version && &home(key.hash) == &first) return {};
  }
}

void KeyTable::find(std::span<const std::string_view> keys, std::span<Found> found,
                    NamespaceId space) const {
  std::array<std::uint64_t, kGroupKeys> hashes;
  std::array<const Bucket*, kGroupKeys> homes;
  std::array<std::uint8_t, kGroupKeys> undecided;
  for (std::size_t start = 0; start < keys.size(); start += kGroupKeys) {
    const auto group = keys.subspan(start, std::min(kGroupKeys, keys.size() - start));
    const auto results = found.subspan(start, group.size());
    const std::uint32_t buckets = bucket_count();
    for (std::size_t i = 0; i < group.size(); ++i) {
      hashes[i] = Key::of(group[i], space).hash;
      homes[i] = &buckets_[bucket_for(hashes[i], buckets)];
      prefetch_line(homes[i]);
    }

    // A key with no slot in a bucket with no overflow is absent, unless a split has moved it.
    std::size_t count = 0;
    for (std::size_t i = 0; i < group.size(); ++i) {
      results[i] = {likely_entry(*homes[i], hashes[i])};
      undecided[count] = static_cast<std::uint8_t>(i);
      count += (results[i].id | homes[i]->overflow.load(kRelaxed)) != 0;
    }
    std::atomic_thread_fence(kAcquire);
    if (bucket_count() != buckets) {
      count = group.size();
      std::iota(undecided.begin(), undecided.end(), 0);
    }

    for (const std::size_t i : std::span(undecided).first(count)) {
      entries_.prefetch(results[i].id, std::min(group[i].size(), kMaxKeyBytes));
    }
    for (const std::size_t i : std::span(undecided).first(count)) {
      if (results[i]) results[i] = entries_.match(results[i].id, {group[i], hashes[i]});
      if (!results[i]) results[i] = find(Key{group[i], hashes[i]});
    }
  }
}

template <typename Visit>
void KeyTable::for_each_slot(Bucket& first, Visit visit) const {
  for (Bucket* bucket = &first; bucket != nullptr; bucket = next(*bucket)) {
    for (auto& cell : bucket->slots) {
      if (const std::uint64_t slot = cell.load(kRelaxed); slot != 0) visit(cell, slot);
    }
  }
}

Found KeyTable::find(const Digest& key) const {
  Found found;
  for_each_slot(home(key.low), [&](auto&, std::uint64_t slot) {
    if (!has_tag(slot, key.low)) return;
    const EntryId id = id_of(slot);
    const std::optional<std::string> text = entries_.live_key(id);
    if (text && Digest::of({Key::of(*text).hash ^ entries_.hash(id), *text}) == key) {
      found = {id, entries_[id].stamp.load(kRelaxed)};
    }
  });
  return found;
}

template <typename Predicate>
void KeyTable::erase_if(Bucket& first, Predicate unwanted) {
  for_each_slot(first, [&](auto& cell, std::uint64_t slot) {
    if (unwanted(slot)) cell.store(0, kRelease);
  });
  for (Bucket* previous = &first; Bucket* bucket = next(*previous);) {
    if (std::ranges::any_of(bucket->slots, [](auto& cell) { return cell.load(kRelaxed) != 0; })) {
      previous = bucket;
      continue;
    }
    previous->overflow.store(bucket->overflow.load(kRelaxed), kRelease);
    crash_point("keys: overflow unlinked");
    first.version.fetch_add(1, kRelease);
    free_overflow(static_cast<std::uint32_t>(bucket - overflow_));
  }
}

void KeyTable::free_overflow(std::uint32_t index) {
  clear(overflow_[index]);
  // The free list runs through `version`, which look-ups do not read in an overflow bucket.
  overflow_[index].version.store(state_->free_overflow, kRelaxed);
  state_->free_overflow = index;
}

void KeyTable::add_slot(Bucket& first, std::uint64_t slot) {
  Bucket* last = &first;
  for (Bucket* bucket = &first; bucket != nullptr; bucket = next(*bucket)) {
    for (auto& cell : bucket->slots) {
      if (cell.load(kRelaxed) != 0) continue;
      cell.store(slot, kRelease);
      return;
    }
    last = bucket;
  }
  std::uint32_t index = state_->free_overflow;
  if (index != 0) {
    state_->free_overflow = overflow_[index].version.load(kRelaxed);
  } else {
    index = state_->overflow_buckets.fetch_add(1, kRelaxed) + 1;
  }
  crash_point("keys: overflow taken");
  overflow_[index].slots[0].store(slot, kRelease);
  last->overflow.store(index, kRelease);
}

void KeyTable::insert(EntryId id) {
  const std::uint64_t hash = entries_[id].hash;
  add_slot(home(hash), make_slot(id, hash));
}

void KeyTable::erase(EntryId id) {
  Bucket& first = home(entries_[id].hash);
  if (next(first) != nullptr) {
    erase_if(first, [id](std::uint64_t slot) { return id_of(slot) == id; });
    return;
  }
  // This is the usual case, without a branch to mispredict.
  std::size_t place = 0;
#pragma GCC unroll 7
  for (std::size_t i = 0; i < first.slots.size(); ++i) {
    place += i * static_cast<std::size_t>(id_of(first.slots[i].load(kRelaxed)) == id);
  }
  first.slots[place].store(0, kRelease);
}

void KeyTable::grow_for(std::uint64_t objects) {
  while (bucket_count() < buckets_for(objects)) split();
}

// Copy, announce, then erase: whichever count a look-up reads, its bucket has the key.
void KeyTable::split() {
  const std::uint32_t added = bucket_count();
  Bucket& source = buckets_[added - std::bit_floor(added)];
  const auto moves = [added](std::uint64_t slot) { return bucket_for(slot, added + 1) == added; };
  clear(buckets_[added]);
  for_each_slot(source, [&](auto&, std::uint64_t slot) {
    if (moves(slot)) add_slot(buckets_[added], slot);
  });
  crash_point("keys: split copied");
  state_->added_buckets.store(added + 1 - kFirstBuckets, kRelease);
  crash_point("keys: split announced");
  erase_if(source, moves);
}

void KeyTable::repair(const EntrySet& live) {
  constexpr std::uint32_t kLookAhead = 32;
  const std::uint32_t buckets = bucket_count();
  std::vector<bool> chained(state_->overflow_buckets.load(kRelaxed) + 1);
  for (std::uint32_t index = 0; index < buckets; ++index) {
    Bucket& first = buckets_[index];
    prefetch_line(&first + kLookAhead);
    // Nearly every bucket is sound, and this finds that out with no branch to mispredict.
    const std::uint32_t half = std::bit_floor(buckets);
    const std::uint32_t mask = index >= half || index + half < buckets ? 2 * half - 1 : half - 1;
    const auto faults_of = [&](std::uint64_t slot) {
      return ((slot ^ index) & mask) | std::uint64_t{!live.has(id_of(slot))};
    };
    std::uint64_t faults = first.overflow.load(kRelaxed);
#pragma GCC unroll 7
    for (const auto& cell : first.slots) {
      const std::uint64_t slot = cell.load(kRelaxed);
      faults |= faults_of(slot) & -static_cast<std::uint64_t>(slot != 0);
    }
    if (faults != 0) erase_if(first, faults_of);
    // The dead writer may have unlinked a bucket without saying so.
    first.version.store(first.version.load(kRelaxed) + 1, kRelease);
    for (const Bucket* bucket = next(first); bucket != nullptr; bucket = next(*bucket)) {
      chained[bucket - overflow_] = true;
    }
  }
  state_->free_overflow = 0;
  for (std::uint32_t index = 1; index < chained.size(); ++index) {
    if (!chained[index]) free_overflow(index);
  }
}

void KeyTable::check(std::vector<std::string>& problems) const {
  const std::uint32_t overflow_buckets = state_->overflow_buckets.load(kRelaxed);
  std::uint64_t accounted = 0;
  std::uint64_t slots = 0;
  for (std::uint32_t index = 0; index < bucket_count(); ++index) {
    for (const Bucket* bucket = &buckets_[index]; bucket != nullptr; bucket = next(*bucket)) {
      const std::uint32_t link = bucket->overflow.load(kRelaxed);
      const bool sound = std::ranges::all_of(bucket->slots, [&](auto& cell) {
        const std::uint64_t slot = cell.load(kRelaxed);
        slots += slot != 0;
        return slot == 0 || entries_.is_entry(id_of(slot));
      });
      if (!sound || link > overflow_buckets || (link != 0 && ++accounted > overflow_buckets)) {
        problems.push_back(fmt::format("bucket {} of the key table is damaged", index));
        return;
      }
    }
  }
  for (std::uint32_t index = state_->free_overflow;
       index != 0 && index <= overflow_buckets && accounted <= overflow_buckets; ++accounted) {
    index = overflow_[index].version.load(kRelaxed);
  }
  if (accounted != overflow_buckets) problems.emplace_back("overflow buckets have been lost");

  std::uint64_t live = 0;
  std::uint64_t hidden = 0;
  entries_.for_each([&](EntryId id) {
    const auto key = entries_.live_key(id);
    if (!key) return;
    ++live;
    hidden += find(Key{*key, entries_.hash(id)}).id != id;
  });
  if (hidden != 0 || slots != live) {
    problems.push_back(fmt::format("the key table has {} slots for {} keys, and cannot find {}",
                                   slots, live, hidden));
  }
}

}  // namespace npukit::store
