#include "store/agent/pool_holder.h"

#include <set>

#include "store/drafts.h"
#include "store/maintenance.h"
#include "store/reading.h"

namespace npukit::store {

std::vector<std::optional<Listing>> PoolHolder::describe(Keys keys) {
  std::vector<std::optional<Listing>> listings;
  listings.reserve(keys.size());
  for (const Found found : find_all(session_, keys)) {
    const std::optional<ObjectInfo> info = store::describe(session_, found);
    listings.push_back(info ? std::optional(Listing{info->size, info->serial}) : std::nullopt);
  }
  return listings;
}

std::vector<std::optional<Held>> PoolHolder::hold(Keys keys, Purpose purpose) {
  std::vector<std::optional<Held>> values;
  values.reserve(keys.size());
  for (Result<Pinned>& pinned : pin_values(session_, keys, purpose)) {
    std::optional<Held>& held = values.emplace_back();
    if (!pinned) continue;
    if (auto pieces = pieces_of(session_, pinned->found.id)) {
      held = {std::move(pinned->pin), std::move(*pieces), pinned->size,
              pinned->found.stamp.serial()};
    }
  }
  return values;
}

std::vector<Result<Incoming>> PoolHolder::reserve(Keys keys, std::span<const std::uint64_t> sizes) {
  std::set<const DraftState*> given;  // A key that is repeated gets its room once.
  const auto expose = [&](const DraftPointer& draft) -> Result<Incoming> {
    if (!draft->wanted() || !given.insert(draft.get()).second) {
      return fail(ErrorCode::AlreadyExists, "key is stored");
    }
    NPUKIT_ASSIGN(const auto arenas, session_.arenas.current());
    Incoming incoming{draft};
    for_each_run(session_.index, arenas, draft->entry,
                 [&](std::uint32_t, std::span<std::byte> run) {
                   incoming.pieces.push_back({run.data(), run.size()});
                 });
    return incoming;
  };
  std::vector<Result<Incoming>> rooms;
  for (const auto& draft : reserve_drafts(session_, keys, sizes))
    rooms.push_back(draft.and_then(expose));
  return rooms;
}

std::vector<Status> PoolHolder::commit(std::span<const Incoming> values) {
  std::vector<DraftState*> drafts;
  for (const Incoming& value : values) {
    drafts.push_back(static_cast<DraftState*>(value.reservation.get()));
  }
  return commit_drafts(session_, drafts, Gaps::None);
}

std::vector<Status> PoolHolder::act(Action action, Keys keys) {
  std::vector<Status> results(keys.size());
  switch (action) {
    case Action::Remove:
      remove_keys(session_, keys, results);
      return results;
    case Action::Prefetch:
    case Action::Evict:
      std::ranges::fill(results, Status(fail(ErrorCode::Unsupported, "the host has no disk tier")));
      return results;
    case Action::Clear:
    case Action::ClearLocal:
      return {remove_all_keys(session_)};
    case Action::Ping:
    case Action::Refresh:
      break;
  }
  return {session_.attachment->usable()};
}

}  // namespace npukit::store
