#include "store/agent/pool_backend.h"

#include <set>

#include "store/cache/drafts.h"
#include "store/tiers/pool/maintenance.h"
#include "store/tiers/pool/reading.h"
#include "store/tiers/pool/runs.h"

namespace npukit::store {

std::vector<std::optional<CopyInfo>> PoolBackend::describe(Keys keys) {
  std::vector<std::optional<CopyInfo>> infos;
  infos.reserve(keys.size());
  for (const Found found : find_all(cache_.pool, keys)) {
    const std::optional<ObjectInfo> info = store::describe(cache_.pool, found);
    infos.push_back(info ? std::optional(CopyInfo{info->size, info->serial}) : std::nullopt);
  }
  return infos;
}

std::vector<std::optional<Held>> PoolBackend::hold(Keys keys, Purpose purpose) {
  std::vector<std::optional<Held>> values;
  values.reserve(keys.size());
  // A put must not fail because the disk is copying the value that it would evict.
  const PinKind kind = purpose == Purpose::Internal ? PinKind::Brief : PinKind::Held;
  for (Result<Pinned>& pinned : pin_values(cache_.pool, keys, purpose, kind)) {
    std::optional<Held>& held = values.emplace_back();
    if (!pinned) continue;
    if (auto pieces = pieces_of(cache_.pool, pinned->found.id)) {
      held = {std::move(pinned->pin), std::move(*pieces), pinned->size,
              pinned->found.stamp.serial()};
    }
  }
  return values;
}

std::vector<Result<Incoming>> PoolBackend::reserve(Keys keys,
                                                   std::span<const std::uint64_t> sizes) {
  std::set<const DraftState*> given;  // A repeated key gets its space once.
  const auto expose = [&](const DraftPointer& draft) -> Result<Incoming> {
    if (!draft->wanted() || !given.insert(draft.get()).second) {
      return fail(ErrorCode::AlreadyExists, "key is stored");
    }
    NPUKIT_ASSIGN(const auto arenas, cache_.pool.arenas.current());
    Incoming incoming{draft};
    for_each_run(cache_.pool.index, arenas, draft->entry,
                 [&](std::uint32_t, std::span<std::byte> run) {
                   incoming.pieces.push_back({run.data(), run.size()});
                 });
    return incoming;
  };
  std::vector<Result<Incoming>> reservations;
  for (const auto& draft : reserve_drafts(cache_.pool, keys, sizes))
    reservations.push_back(draft.and_then(expose));
  return reservations;
}

std::vector<Status> PoolBackend::commit(std::span<const Incoming> values) {
  std::vector<DraftState*> drafts;
  for (const Incoming& value : values) {
    drafts.push_back(static_cast<DraftState*>(value.reservation.get()));
  }
  return commit_drafts(cache_, drafts, Gaps::None);
}

std::vector<Status> PoolBackend::act(Action action, Keys keys) {
  switch (action) {
    case Action::Remove:
      return remove_keys(cache_.pool, keys);
    case Action::Prefetch:
    case Action::Evict:
      return {keys.size(), fail(ErrorCode::Unsupported, "the host has no disk tier")};
    case Action::Clear:
    case Action::ClearLocal:
      return {remove_all_keys(cache_.pool)};
    case Action::Ping:
    case Action::Refresh:
      break;
  }
  return {cache_.pool.attachment->usable()};
}

}  // namespace npukit::store
