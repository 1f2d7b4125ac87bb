#include "store/agent/pool_backend.h"

#include <set>

#include "store/cache/drafts.h"
#include "store/cache/draining.h"
#include "store/cache/ranking.h"
#include "store/tiers/pool/reading.h"
#include "store/tiers/pool/removing.h"
#include "store/tiers/pool/runs.h"

namespace npukit::store {
namespace {

// Calls call(space, keys, first) for each run of keys of one namespace, and joins the answers.
template <typename Call>
auto by_namespace(Keys full_keys, Call call) {
  decltype(call(NamespaceId(), Keys(), std::size_t())) answers;
  std::vector<std::string_view> keys;
  while (answers.size() < full_keys.size()) {
    const NamespaceId space = FullKey::parse(full_keys[answers.size()]).space;
    keys.clear();
    for (const std::string_view text : full_keys.subspan(answers.size())) {
      const FullKey full = FullKey::parse(text);
      if (full.space != space) break;
      keys.push_back(full.key);
    }
    std::ranges::move(call(space, keys, answers.size()), std::back_inserter(answers));
  }
  return answers;
}

// Does the same with call(space, keys), but gives `absent` in a namespace that the pool lacks.
template <typename Answer, typename Call>
std::vector<Answer> in_known_namespaces(Pool& pool, Keys full_keys, const Answer& absent,
                                        Call call) {
  return by_namespace(full_keys, [&](NamespaceId id, Keys keys, std::size_t) {
    const Namespace space{id, pool.index.namespaces.find(id)};
    return space.record != nullptr ? call(space, keys) : std::vector<Answer>(keys.size(), absent);
  });
}

}  // namespace

std::vector<std::optional<CopyInfo>> PoolBackend::describe(Keys keys) {
  Pool& pool = cache_.pool;
  return in_known_namespaces(
      pool, keys, std::optional<CopyInfo>(), [&](const Namespace& space, Keys some) {
        std::vector<std::optional<CopyInfo>> infos;
        infos.reserve(some.size());
        for (const Found found : find_all(pool, space, some)) {
          const WallTime put_at = pool.index.meta(found.id).put_at.load(kRelaxed);
          const std::optional<ObjectInfo> info = store::describe(pool, found);
          infos.emplace_back();
          if (info) infos.back() = {info->size, info->serial, TierKind::Memory, put_at};
        }
        return infos;
      });
}

std::vector<std::optional<Held>> PoolBackend::hold(Keys keys, Purpose purpose) {
  Pool& pool = cache_.pool;
  const PinKind kind = purpose == Purpose::Internal ? PinKind::Brief : PinKind::Held;
  return in_known_namespaces(
      pool, keys, std::optional<Held>(), [&](const Namespace& space, Keys some) {
        if (purpose == Purpose::Stage) return hold_revocably(pool, space, some);
        std::vector<std::optional<Held>> values;
        values.reserve(some.size());
        for (Result<Pinned>& pinned : pin_values(pool, space, some, purpose, kind)) {
          std::optional<Held>& held = values.emplace_back();
          if (!pinned) continue;
          if (auto pieces = pieces_of(pool, pinned->found.id)) {
            held = {std::move(pinned->pin), std::move(*pieces), pinned->size,
                    pinned->found.stamp.serial(),
                    pool.index.meta(pinned->found.id).put_at.load(kRelaxed)};
          }
        }
        return values;
      });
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
  return by_namespace(keys, [&](NamespaceId id, Keys some, std::size_t first) {
    using Reservations = std::vector<Result<Incoming>>;
    const Result<OpenNamespace> space = cache_.pool.open_namespace(id);
    if (!space) return Reservations(some.size(), Failure(space.error()));
    Reservations reservations;
    for (const auto& draft :
         reserve_drafts(cache_.pool, *space, some, sizes.subspan(first, some.size()))) {
      reservations.push_back(draft.and_then(expose));
    }
    return reservations;
  });
}

std::vector<Status> PoolBackend::commit(std::span<const Incoming> values) {
  std::vector<DraftState*> drafts;
  for (const Incoming& value : values) {
    drafts.push_back(static_cast<DraftState*>(value.reservation.get()));
    drafts.back()->put_at = value.put_at;
  }
  return commit_drafts(cache_, drafts, Gaps::None);
}

std::vector<Status> PoolBackend::remove(Removals removals, RemovalScope scope) {
  return apply_removals(cache_.pool, removals, scope);
}

std::vector<Status> PoolBackend::retain(Keys keys, std::chrono::milliseconds duration) {
  return in_known_namespaces(cache_.pool, keys, Status(no_such_key()),
                             [&](const Namespace& space, Keys some) {
                               return retain_values(cache_.pool, space, some, duration);
                             });
}

// Hosts that warm up together share a pass over the pool, so passes take half the time at most.
std::vector<EntryId> PoolBackend::ranked_page(std::uint64_t page) {
  const std::scoped_lock lock(mutex_);
  if (const Deadline now = Clock::now(); page == 1 && now >= next_ranking_) {
    ranked_ = rank_values(cache_.pool).value_or(Ranking{}).entries;
    next_ranking_ = Clock::now() + (Clock::now() - now);
  }
  const std::size_t first = std::min<std::uint64_t>(page - 1, ranked_.size()) * kMaxListedValues;
  const auto rest = std::span(ranked_).subspan(std::min(first, ranked_.size()));
  const auto entries = rest.first(std::min(rest.size(), kMaxListedValues));
  return {entries.begin(), entries.end()};
}

Listing PoolBackend::list(Keys keys, std::uint64_t page) {
  Pool& pool = cache_.pool;
  auto values = page == 0 ? list_values(pool, keys) : list_entries(pool, ranked_page(page));
  const std::uint64_t free_bytes =
      keys.empty() ? free_memory(pool) : free_quota(pool, FullKey::parse(keys.front()).space);
  return {drain_state(pool), free_bytes, std::move(values).value_or(Listing{}.values)};
}

std::vector<Status> PoolBackend::act(Action action, Keys keys) {
  Pool& pool = cache_.pool;
  const auto answer = [](KeyState state) {
    return state == KeyState::Stored ? Status{} : fail(ErrorCode::NotFound, "{}", to_string(state));
  };
  if (action == Action::Explain) {
    return in_known_namespaces(pool, keys, answer(KeyState::Unknown),
                               [&](const Namespace& space, Keys some) {
                                 Statuses answers;
                                 for (const std::string_view key : some)
                                   answers.push_back(answer(explain_in_pool(pool, space, key)));
                                 return answers;
                               });
  }
  if (action == Action::Introduce) {
    Statuses answers;
    for (const std::string_view name : keys) {
      answers.push_back(check_namespace_name(name).and_then([&] {
        return pool.open_namespace(namespace_id(name), name).map([](const OpenNamespace&) {});
      }));
    }
    return answers;
  }
  if (!takes_keys(action)) return {pool.attachment->usable()};
  return {keys.size(), fail(ErrorCode::Unsupported, "the host has no disk tier")};
}

}  // namespace npukit::store
