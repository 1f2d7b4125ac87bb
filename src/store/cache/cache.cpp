#include "store/cache/cache.h"

#include "base/span.h"
#include "store/tiers/disk/disk_tier.h"
#include "store/tiers/pool/removing.h"
#include "store/tiers/pool/writing.h"
#include "store/tiers/remote/remote_tier.h"

namespace npukit::store {

namespace {

Result<std::shared_ptr<Cache>> make_cache(const std::shared_ptr<Pool>& pool,
                                          std::shared_ptr<Cluster> cluster, std::string_view name) {
  NPUKIT_TRY(check_namespace_name(name));
  NPUKIT_ASSIGN(OpenNamespace space, pool->open_namespace(namespace_id(name), name));
  return std::shared_ptr<Cache>(
      std::make_unique<Cache>(pool, std::move(cluster), std::move(space)).release(),
      delete_unless_inherited<Cache>);
}

// Gives the other keys their errors.
std::vector<std::uint32_t> valid_keys(Keys keys, std::span<Status> results) {
  return indices_where(keys.size(), [&](std::uint32_t i) {
    if (!is_valid_key(keys[i])) results[i] = invalid_key(keys[i]);
    return is_valid_key(keys[i]);
  });
}

}  // namespace

Result<std::shared_ptr<Cache>> Cache::open(const StoreOptions& options, AttachOptions::Mode mode) {
  NPUKIT_ASSIGN(const std::shared_ptr<Pool> pool, Pool::open(options, mode));
  return make_cache(pool, std::make_shared<Cluster>(*pool),
                    options.space.value_or(std::string(kDefaultNamespace)));
}

Result<std::shared_ptr<Cache>> Cache::in_namespace(std::string_view name) const {
  return make_cache(shared_pool, shared_cluster, name);
}

Cache::Cache(std::shared_ptr<Pool> own_pool, std::shared_ptr<Cluster> own_cluster,
             OpenNamespace own_space)
    : shared_pool(std::move(own_pool)),
      shared_cluster(std::move(own_cluster)),
      shared_space(std::move(own_space)),
      pool(*shared_pool),
      cluster(*shared_cluster),
      space(*shared_space),
      look_ups(pool, space) {
  add_tier(make_disk_tier(pool, space));
  add_tier(make_remote_tier(pool, cluster, space));
}

bool Cache::has_other_tiers() const {
  return std::ranges::any_of(tiers_, [](const auto& tier) { return tier->is_active(); });
}

Locations Cache::locate(Keys keys, Indices indices, Copies copies, TimeoutKind timeout) {
  Locations found;
  if (indices.empty() || !has_other_tiers()) return found;
  const Span span("npukit.look_up_remote");
  std::vector<std::uint32_t> valid(indices.begin(), indices.end());
  std::erase_if(valid, [&](std::uint32_t i) { return !is_valid_key(keys[i]); });
  const std::vector<std::string_view> asked = pick(keys, valid);
  const LookUpRequest request{asked, copies, timeout, pool.agent.deadline(timeout)};
  for (const auto& tier : tiers_) {
    if (tier->is_active()) tier->locate(request, found);
  }
  found.finish(valid, keys.size(), pool.rank());
  return found;
}

Tier* Cache::tier_for(const Placement& placement) const {
  for (const auto& tier : tiers_) {
    if (tier->takes(placement)) return tier.get();
  }
  return nullptr;
}

Statuses Cache::put(std::span<const PutItem> items, const Placement& placement) {
  Tier* const tier = tier_for(placement);
  Statuses results =
      tier != nullptr ? tier->write(items, placement) : write_batch(pool, space, items);
  if (placement.wait_until_listed) cluster.wait_until_published();
  return results;
}

bool Cache::is_cut_off() const {
  return pool.control.has(ControlBlock::kInCluster) &&
         pool.control.has(ControlBlock::kEverHadPeers) &&
         !cluster.directory_is_up(TimeoutKind::Transfer);
}

std::vector<Removal> Cache::removals_of(Keys keys) const {
  const WallTime now = pool.clock.tick();
  std::vector<Removal> removals;
  removals.reserve(keys.size());
  for (const std::string_view key : keys) {
    removals.push_back(Removal::of_key(Digest::of({space.id, key}), now));
  }
  return removals;
}

void Cache::drop_from_memory(Keys keys) {
  const auto stored = indices_where(keys.size(), [&](std::uint32_t i) {
    return static_cast<bool>(pool.index.find(space, space.key(keys[i])));
  });
  apply_removals(pool, removals_of(pick(keys, stored)), RemovalScope::Memory);
}

// Calls call(tier, keys) on each tier in turn, with the valid keys alone.
template <typename Call>
void Cache::merge_from_tiers(Keys keys, std::span<Status> results, Call call) {
  const auto valid = valid_keys(keys, results);
  if (valid.empty()) return;
  const std::vector<std::string_view> asked = pick(keys, valid);
  for (const auto& tier : tiers_) {
    Statuses answers = call(*tier, asked);
    for (std::size_t at = 0; at < answers.size(); ++at) {
      merge_status(results[valid[at]], std::move(answers[at]));
    }
  }
}

Statuses Cache::move(Keys keys, TierKind to) {
  Statuses results(keys.size(), no_such_key());
  merge_from_tiers(keys, results, [to](Tier& tier, Keys valid) { return tier.move(valid, to); });
  return results;
}

Statuses Cache::retain(Keys keys, std::chrono::milliseconds duration) {
  Statuses results = retain_values(pool, space, keys, duration);
  // A value that this host's memory has needs no other copy kept, but 0 must end all.
  const auto wanted = indices_where(keys.size(), [&](std::uint32_t i) {
    return is_miss(results[i]) || (results[i] && duration.count() == 0);
  });
  Statuses others = pick<Status>(results, wanted);
  merge_from_tiers(pick(keys, wanted), others,
                   [duration](Tier& tier, Keys valid) { return tier.retain(valid, duration); });
  scatter(std::move(others), wanted, results);
  return results;
}

Statuses Cache::remove_from_tiers(Removals removals, RemovalScope scope) {
  Statuses results = apply_removals(pool, removals, scope);
  for (const auto& tier : tiers_) {
    Statuses answers = tier->remove(removals, scope);
    for (std::size_t i = 0; i < answers.size(); ++i)
      merge_status(results[i], std::move(answers[i]));
  }
  return results;
}

Statuses Cache::remove(Keys keys) {
  Statuses results(keys.size());
  const auto valid = valid_keys(keys, results);
  if (valid.empty()) return results;
  const std::vector<Removal> removals = removals_of(pick(keys, valid));
  scatter(remove_from_tiers(removals, RemovalScope::Cluster), valid, results);
  for (std::size_t at = 0; at < valid.size(); ++at) {
    if (results[valid[at]])
      pool.index.history.remember(removals[at].target.low, {KeyState::Removed, removals[at].time});
  }
  return results;
}

void Cache::discard(Keys keys) {
  remove_from_tiers(removals_of(keys), RemovalScope::ThisHost);
  for (const auto& tier : tiers_) tier->discard(keys);
}

Status Cache::clear(Removal::Of what, RemovalScope scope) {
  NPUKIT_ASSIGN(const Removal removal, clear_values(pool, what, space.id));
  Status result = std::move(remove_from_tiers({&removal, 1}, scope).front());
  return is_miss(result) ? Status{} : result;
}

std::vector<KeyState> Cache::explain(Keys keys) {
  std::vector<KeyState> states;
  for (const std::string_view key : keys) states.push_back(explain_in_pool(pool, space, key));
  const auto is_stored = [](KeyState state) { return state == KeyState::Stored; };
  for (const auto& tier : tiers_) {
    if (!std::ranges::all_of(states, is_stored)) tier->explain(keys, states);
  }
  return states;
}

}  // namespace npukit::store
