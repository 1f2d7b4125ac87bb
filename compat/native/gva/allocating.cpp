#include <list>

#include "native/gva/gva_space.h"
#include "native/gva/joining.h"
#include "store/cache/waiting_parts.h"
#include "store/core/indices.h"
#include "store/core/pieces.h"
#include "store/tiers/pool/reading.h"

namespace npukit::memcache {
namespace {

// An allocation stays open for a forward pass, and a long prompt's can take minutes.
constexpr std::chrono::minutes kDefaultIdle{5};

Failure lapsed() {
  return fail(ErrorCode::Timeout, "the allocation was not written to in time, and has been freed");
}

Status check_fits(std::uint64_t wanted, std::uint64_t size) {
  if (wanted <= size) return {};
  return fail(ErrorCode::SizeMismatch, "{} bytes were asked for a key that has {}", wanted, size);
}

// Collects the writes of one call. Where writers share a draft, the first bytes stay, as in a put.
class WriteList {
 public:
  void add(const RangeWrite& write, bool is_shared) {
    const Result<Range> range = validated_range(write, write.draft->size);
    if (!is_shared || !range) return writes.push_back(write);
    const auto [taken, is_first] = taken_.try_emplace(write.draft);
    if (is_first) taken->second = write.draft->written();
    const std::vector<ConstPiece> pieces(write.pieces.begin(), write.pieces.end());
    for (const Range gap : taken->second.gaps(write.draft->size)) {
      const std::uint64_t start = std::max(gap.offset, range->offset);
      const std::uint64_t end = std::min(gap.offset + gap.size, range->offset + range->size);
      if (start >= end) continue;
      const auto& part = slices_.emplace_back(slice(pieces, start - range->offset, end - start));
      writes.push_back({write.draft, start, part, write.memory});
    }
    taken->second.insert(*range);
  }

  std::vector<RangeWrite> writes;

 private:
  std::map<const DraftState*, RangeSet> taken_;
  std::list<std::vector<ConstPiece>> slices_;
};

}  // namespace

GvaSpace::Allocation* GvaSpace::allocation_at(Gva address) {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  auto& [gva, allocation] = *std::prev(after);
  return address - gva < std::max<std::uint64_t>(allocation.draft->size, 1) ? &allocation : nullptr;
}

GvaSpace::Allocation* GvaSpace::allocation_of(std::string_view key) {
  const auto found = allocations_by_key_.find(key);
  return found == allocations_by_key_.end() ? nullptr : found->second;
}

Result<Gva> GvaSpace::join(Allocation& allocation, std::uint64_t size, Time idle, Deadline now) {
  NPUKIT_TRY(check_fits(size, allocation.draft->size));
  allocation.is_shared = ++allocation.writers > 1 || allocation.is_shared;
  allocation.idle = std::max(allocation.idle, idle);
  allocation.lapses = now + allocation.idle;
  wake_by(allocation.lapses);
  return gva_of(allocation.draft->serial);
}

Result<Gva> GvaSpace::open(const DraftPointer& draft, std::uint64_t size, Time idle, Deadline now) {
  if (Allocation* const allocation = allocation_of(draft->key)) {
    return join(*allocation, size, idle, now);
  }
  const Gva gva = gva_of(draft->serial);
  if (draft->wanted()) {
    Allocation& allocation = allocations_.emplace(gva, Allocation{draft}).first->second;
    allocations_by_key_.emplace(draft->key, &allocation);
    return join(allocation, size, idle, now);
  }
  const auto stored = store::describe(pool_, draft->existing_value);
  if (!stored) return no_such_key();  // It has just been removed or evicted.
  NPUKIT_TRY(check_fits(size, stored->size));
  KnownValue& value = known_.remember(space_.key(draft->key).hash, gva, stored->size, now);
  value.found = draft->existing_value;
  value.was_allocated = true;
  value.writers = (now > value.writers_lapse ? 0 : value.writers) + 1;
  value.writers_lapse = std::max(value.writers_lapse, now + idle);
  if (value.leases == 0) value.expires = now;
  return gva;
}

void GvaSpace::close(const DraftState& draft) {
  const auto allocation = allocations_.find(gva_of(draft.serial));
  if (allocation == allocations_.end()) return;
  allocations_by_key_.erase(draft.key);
  allocations_.erase(allocation);
}

std::vector<Result<Gva>> GvaSpace::allocate(Keys keys, std::span<const std::uint64_t> sizes,
                                            Time idle) {
  if (idle == Time::zero()) idle = kDefaultIdle;
  std::vector<Result<Gva>> results(keys.size());
  std::unique_lock lock(mutex_);
  known_.trim();
  const auto fresh = indices_where(keys.size(), [&](std::uint32_t i) {
    Allocation* const allocation = allocation_of(keys[i]);
    if (allocation != nullptr) results[i] = join(*allocation, sizes[i], idle, Clock::now());
    return allocation == nullptr;
  });
  lock.unlock();

  auto drafts = make_drafts(*cache_, pick(keys, fresh), pick(sizes, fresh));
  lock.lock();
  const Deadline now = Clock::now();
  for (std::size_t at = 0; at < fresh.size(); ++at) {
    results[fresh[at]] = drafts[at].and_then(
        [&](const DraftPointer& draft) { return open(draft, sizes[fresh[at]], idle, now); });
  }
  return results;
}

Status GvaSpace::check_skippable(Gva address, std::span<const ConstPiece> pieces) {
  const KnownValue* const value = known_.at(address);
  if (value == nullptr) return unknown(address);
  if (value->role == KnownValue::Role::Lapsed) return lapsed();
  // Its writer did nothing wrong if it is evicted meanwhile, and after one failed copy vLLM-Ascend
  // never saves again.
  if (value->found && value->cell == nullptr && !is_still_stored(pool_, value->found) &&
      writers_of_stored(value->key_hash, Deadline::min()) == 0) {
    return unknown(address);
  }
  NPUKIT_TRY(validated_range(RangeWrite{nullptr, address - value->gva, pieces}, value->size));
  return {};
}

Status GvaSpace::write(std::span<const GvaCopy<ConstPiece>> copies, Memory memory) {
  Status outcome;
  std::vector<DraftPointer> drafts;
  WriteList list;
  {
    const std::scoped_lock lock(mutex_);
    const Deadline now = Clock::now();
    for (const auto& [address, pieces] : copies) {
      Allocation* const allocation = allocation_at(address);
      if (allocation == nullptr || now > allocation->lapses) {
        if (outcome) outcome = allocation != nullptr ? lapsed() : check_skippable(address, pieces);
        continue;
      }
      allocation->lapses = now + allocation->idle;
      DraftState* const draft = drafts.emplace_back(allocation->draft).get();
      list.add({draft, address - gva_of(draft->serial), pieces, memory}, allocation->is_shared);
    }
  }
  for (Status& written : write_ranges(pool_, list.writes)) {
    // Closed means that another thread has finished it meanwhile.
    if (outcome && !written && written.error().code != ErrorCode::Closed)
      outcome = std::move(written);
  }
  return outcome;
}

void GvaSpace::note_finished(const DraftState& draft, Deadline now) {
  const Key key = space_.key(draft.key);
  KnownValue& value = known_.remember(key.hash, gva_of(draft.serial), draft.size, now);
  const Found stored = pool_.index.find(space_, key);
  const bool is_ours = draft.entry != 0 && (!stored || stored.stamp.serial() == draft.serial);
  value.found =
      is_ours ? Found{draft.entry, EntryStamp{draft.serial}.in(EntryState::Live)} : stored;
  value.role = is_ours ? KnownValue::Role::Readable : KnownValue::Role::Superseded;
  value.was_allocated = true;
  if (const auto open = allocations_.find(value.gva); open != allocations_.end()) {
    value.writers += open->second.writers;
    value.writers_lapse = std::max(value.writers_lapse, open->second.lapses);
  }
}

std::uint32_t GvaSpace::writers_of_stored(std::uint64_t key_hash, Deadline now) {
  std::uint32_t writers = 0;
  for (KnownValue* value = known_.first_of(key_hash); value != nullptr; value = value->same_key) {
    if (now <= value->writers_lapse) writers += value->writers;
  }
  return writers;
}

void GvaSpace::end_writer_of_stored(std::uint64_t key_hash) {
  KnownValue* latest = nullptr;
  for (KnownValue* value = known_.first_of(key_hash); value != nullptr; value = value->same_key) {
    if (value->writers == 0) continue;
    if (latest == nullptr || value->writers_lapse > latest->writers_lapse) latest = value;
  }
  if (latest != nullptr) --latest->writers;
}

// The key is not open, but its writer may be the second to finish.
Status GvaSpace::check_finished(std::string_view key) {
  Status status = no_such_key();
  Deadline latest;
  for (KnownValue* value = known_.first_of(space_.key(key).hash); value != nullptr;
       value = value->same_key) {
    if (!value->was_allocated || value->expires < latest) continue;
    latest = value->expires;
    status = value->role == KnownValue::Role::Lapsed ? lapsed() : Status{};
  }
  return status;
}

// Returns the draft if it is to be stored now, and otherwise null. A finish names only its key, so
// it may come from any of the key's writers, even one whose value has since been evicted. A draft
// with gaps therefore stays open until all of them have finished.
Result<DraftPointer> GvaSpace::end_writer(std::string_view key, bool succeeded, Deadline now) {
  Allocation* const allocation = allocation_of(key);
  if (allocation != nullptr && allocation->writers > 0) {
    --allocation->writers;
  } else {
    end_writer_of_stored(space_.key(key).hash);
  }
  if (allocation == nullptr) return check_finished(key).map([] { return DraftPointer(); });

  DraftPointer draft = allocation->draft;
  if (succeeded && draft->is_covered()) return draft;
  if (allocation->writers + writers_of_stored(space_.key(key).hash, now) > 0) {
    if (!succeeded) draft->forget_writes();
    return nullptr;
  }
  close(*draft);
  return succeeded ? draft : nullptr;
}

// A part that was finished before a removal must not count after it, even if it waits in a draft.
void GvaSpace::forget_if_removed(Keys keys) {
  std::vector<std::pair<DraftPointer, std::uint64_t>> watched;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::string_view key : keys) {
      Allocation* const allocation = allocation_of(key);
      if (allocation == nullptr || allocation->marker == 0) continue;
      watched.emplace_back(allocation->draft, std::exchange(allocation->marker, 0));
    }
  }
  for (const auto& [draft, marker] : watched) {
    if (!has_marker(*cache_, draft->key, marker)) draft->forget_writes();
  }
}

void GvaSpace::watch_for_removal(Keys keys) {
  for (const std::string_view key : keys) {
    const std::uint64_t marker = put_marker(*cache_, key);
    const std::scoped_lock lock(mutex_);
    if (Allocation* const allocation = allocation_of(key)) allocation->marker = marker;
  }
}

std::vector<Status> GvaSpace::finish(Keys keys, const std::vector<bool>& succeeded) {
  forget_if_removed(keys);
  std::vector<std::string_view> left_open;
  std::vector<Status> results(keys.size());
  std::vector<std::uint32_t> committed;
  std::vector<DraftPointer> drafts;
  std::vector<DraftState*> to_commit;
  // A key that is listed twice ends two allocations, and its first result counts for both.
  std::vector<std::uint32_t> first(keys.size());
  std::unordered_map<std::string_view, std::uint32_t> first_of_key(keys.size());
  std::vector<bool> is_due(keys.size());

  std::unique_lock lock(mutex_);
  Deadline now = Clock::now();
  lapse(now);
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    first[i] = first_of_key.emplace(keys[i], i).first->second;
    const Result<DraftPointer> due = end_writer(keys[i], succeeded[first[i]], now);
    if (!due && first[i] == i) results[i] = Failure(due.error());
    if (due == nullptr && allocation_of(keys[i]) != nullptr) left_open.push_back(keys[i]);
    if (!due || *due == nullptr || is_due[first[i]]) continue;
    is_due[first[i]] = true;
    committed.push_back(first[i]);
    to_commit.push_back(drafts.emplace_back(*due).get());
  }
  lock.unlock();

  watch_for_removal(left_open);
  scatter(commit_or_join(*cache_, to_commit), committed, results);
  lock.lock();
  now = Clock::now();
  for (std::size_t at = 0; at < committed.size(); ++at) {
    if (results[committed[at]]) note_finished(*drafts[at], now);
    close(*drafts[at]);
  }
  lock.unlock();
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    if (first[i] != i) results[i] = results[first[i]];
  }
  if (!committed.empty()) cache_->cluster.wait_until_published();
  return results;
}

Deadline GvaSpace::lapse(Deadline now) {
  Deadline next = Deadline::max();
  for (auto at = allocations_.begin(); at != allocations_.end();) {
    const auto& [gva, allocation] = *at++;
    if (now <= allocation.lapses) {
      next = std::min(next, allocation.lapses);
      continue;
    }
    const DraftPointer draft = allocation.draft;
    KnownValue& value = known_.remember(space_.key(draft->key).hash, gva, draft->size, now);
    // It may have been stored and leased in the moment before finish() closes it.
    if (!value.found) value.role = KnownValue::Role::Lapsed;
    value.was_allocated = true;
    // A slow writer's finish may still come, and must not end a later allocation of the key.
    value.writers += allocation.writers;
    value.writers_lapse = now + kDefaultIdle;
    close(*draft);
  }
  return next;
}

}  // namespace npukit::memcache
