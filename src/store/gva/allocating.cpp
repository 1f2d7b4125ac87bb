// The writing half of GvaSpace.
#include "store/gva/gva_space.h"
#include "store/gva/shards.h"
#include "store/reading.h"
#include "store/tier/places.h"

namespace npukit::store {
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
  ++allocation.writers;
  allocation.idle = std::max(allocation.idle, idle);
  allocation.lapses = now + allocation.idle;
  wake_by(allocation.lapses);
  return gva_of(allocation.draft->serial);
}

Result<Gva> GvaSpace::open(const DraftPointer& draft, Time idle, Deadline now) {
  const Gva gva = gva_of(draft->serial);
  if (!draft->wanted()) {
    const auto stored = store::describe(*session_, draft->existing_value);
    if (!stored) return no_such_key();  // It has just gone.
    NPUKIT_TRY(check_fits(draft->size, stored->size));
    Known& value = known_.remember(Key::of(draft->key).hash, gva, stored->size, now);
    value.found = draft->existing_value;
    value.was_allocated = value.awaits_finish = true;
    if (value.leases == 0) value.expires = now;
    return gva;
  }
  Allocation* allocation = allocation_of(draft->key);
  if (allocation == nullptr) {
    allocation = &allocations_.emplace(gva, Allocation{draft}).first->second;
    allocations_by_key_.emplace(draft->key, allocation);
  }
  return join(*allocation, draft->size, idle, now);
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
  const auto fresh = places_where(keys.size(), [&](std::uint32_t i) {
    Allocation* const allocation = allocation_of(keys[i]);
    if (allocation != nullptr)
      results[i] = join(*allocation, sizes[i], idle, Deadline::clock::now());
    return allocation == nullptr;
  });
  lock.unlock();

  auto drafts = make_drafts(*session_, pick(keys, fresh), pick(sizes, fresh));
  lock.lock();
  const Deadline now = Deadline::clock::now();
  for (std::size_t at = 0; at < fresh.size(); ++at) {
    results[fresh[at]] =
        drafts[at].and_then([&](const DraftPointer& draft) { return open(draft, idle, now); });
  }
  return results;
}

Status GvaSpace::check_skippable(Gva address, std::span<const ConstPiece> pieces) {
  const Known* const value = known_.at(address);
  if (value == nullptr) return unknown(address);
  if (value->role == Known::Role::Lapsed) return lapsed();
  // Its writer did nothing wrong if it is evicted meanwhile, and after one failed copy vLLM-Ascend
  // never saves again.
  if (!value->awaits_finish && value->found && value->cell == nullptr &&
      !survived(*session_, value->found)) {
    return unknown(address);
  }
  NPUKIT_TRY(validated_range(RangeWrite{nullptr, address - value->gva, pieces}, value->size));
  return {};
}

Status GvaSpace::write(std::span<const GvaCopy<ConstPiece>> copies, Memory memory) {
  Status outcome;
  std::vector<DraftPointer> drafts;
  std::vector<RangeWrite> writes;
  {
    const std::scoped_lock lock(mutex_);
    const Deadline now = Deadline::clock::now();
    for (const auto& [address, pieces] : copies) {
      Allocation* const allocation = allocation_at(address);
      if (allocation == nullptr || now > allocation->lapses) {
        if (outcome) outcome = allocation != nullptr ? lapsed() : check_skippable(address, pieces);
        continue;
      }
      allocation->lapses = now + allocation->idle;
      DraftState* const draft = drafts.emplace_back(allocation->draft).get();
      writes.push_back({draft, address - gva_of(draft->serial), pieces, memory});
    }
  }
  for (Status& written : write_ranges(*session_, writes)) {
    // Closed: another thread has finished it meanwhile.
    if (outcome && !written && written.error().code != ErrorCode::Closed)
      outcome = std::move(written);
  }
  return outcome;
}

void GvaSpace::note_stored(const DraftState& draft, Deadline now) {
  const Key key = Key::of(draft.key);
  Known& value = known_.remember(key.hash, gva_of(draft.serial), draft.size, now);
  const Found stored = session_->index.keys.find(key);
  const bool is_ours = draft.entry != 0 && (!stored || stored.stamp.serial() == draft.serial);
  value.found =
      is_ours ? Found{draft.entry, EntryStamp{draft.serial}.in(EntryState::Live)} : stored;
  value.role = is_ours ? Known::Role::Readable : Known::Role::Superseded;
  value.was_allocated = true;
  const Allocation* const allocation = allocation_of(draft.key);
  value.awaits_finish = allocation != nullptr && allocation->writers > 1;
}

// For a key that is not open: its writer may be the second to finish.
Status GvaSpace::check_finished(std::string_view key) {
  Status status = no_such_key();
  Deadline latest;
  for (Known* value = known_.first_of(Key::of(key).hash); value != nullptr;
       value = value->same_key) {
    value->awaits_finish = false;
    if (!value->was_allocated || value->expires < latest) continue;
    latest = value->expires;
    status = value->role == Known::Role::Lapsed ? lapsed() : Status{};
  }
  return status;
}

std::vector<Status> GvaSpace::finish(Keys keys, const std::vector<bool>& succeeded) {
  std::vector<Status> results(keys.size());
  std::vector<std::uint32_t> places;
  std::vector<DraftPointer> drafts;
  std::vector<DraftState*> to_commit;
  std::unique_lock lock(mutex_);
  lapse(Deadline::clock::now());
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    Allocation* const allocation = allocation_of(keys[i]);
    if (allocation == nullptr) {
      results[i] = check_finished(keys[i]);
    } else if (succeeded[i]) {
      places.push_back(i);
      to_commit.push_back(drafts.emplace_back(allocation->draft).get());
    } else if (--allocation->writers == 0) {
      close(*DraftPointer(allocation->draft));
    }
  }
  lock.unlock();

  scatter(commit_joining_shards(*session_, to_commit), places, results);
  lock.lock();
  const Deadline now = Deadline::clock::now();
  for (std::size_t at = 0; at < places.size(); ++at) {
    if (results[places[at]]) note_stored(*drafts[at], now);
    close(*drafts[at]);
  }
  lock.unlock();
  if (!places.empty()) session_->links.wait_until_listed();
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
    Known& value = known_.remember(Key::of(draft->key).hash, gva, draft->size, now);
    // It may have been stored and leased in the moment before finish() closes it.
    if (!value.found) value.role = Known::Role::Lapsed;
    value.was_allocated = true;
    close(*draft);
  }
  return next;
}

}  // namespace npukit::store
