#include "store/cache/cache.h"

#include "base/span.h"
#include "store/tiers/disk/disk_tier.h"
#include "store/tiers/pool/maintenance.h"
#include "store/tiers/pool/writing.h"
#include "store/tiers/remote/remote_tier.h"

namespace npukit::store {

Result<std::shared_ptr<Cache>> Cache::open(const StoreOptions& options, AttachOptions::Mode mode) {
  NPUKIT_ASSIGN(const std::shared_ptr<Pool> pool, Pool::open(options, mode));
  return std::shared_ptr<Cache>(std::make_unique<Cache>(pool).release(),
                                delete_unless_inherited<Cache>);
}

Cache::Cache(const std::shared_ptr<Pool>& own_pool)
    : shared_pool(own_pool), pool(*own_pool), cluster(pool) {
  add_tier(make_disk_tier(pool));
  add_tier(make_remote_tier(pool, cluster));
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
  Statuses results = tier != nullptr ? tier->write(items, placement) : write_batch(pool, items);
  if (placement.wait_until_listed) cluster.wait_until_published();
  return results;
}

// Calls call(tier, keys) on each tier in turn, with the valid keys alone.
template <typename Call>
void Cache::merge_from_tiers(Keys keys, std::span<Status> results, Call call) {
  const auto valid = indices_where(keys.size(), [&](std::uint32_t i) {
    if (!is_valid_key(keys[i])) results[i] = invalid_key(keys[i]);
    return is_valid_key(keys[i]);
  });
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

Statuses Cache::remove(Keys keys) {
  Statuses results = remove_keys(pool, keys);
  merge_from_tiers(keys, results, [](Tier& tier, Keys valid) { return tier.remove(valid); });
  return results;
}

Status Cache::clear(ClearScope scope) {
  NPUKIT_TRY(remove_all_keys(pool));
  Status result;
  for (const auto& tier : tiers_) merge_status(result, tier->clear(scope));
  return result;
}

}  // namespace npukit::store
