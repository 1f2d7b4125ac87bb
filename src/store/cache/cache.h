// A cache is one namespace as a client sees it: in its pool's memory, and behind that in the other
// tiers, nearest first.
#pragma once

#include "store/tiers/pool/misses.h"
#include "store/tiers/remote/cluster.h"

namespace npukit::store {

// It is thread-safe. A forked child must not use its parent's.
class Cache : public std::enable_shared_from_this<Cache> {
 public:
  static Result<std::shared_ptr<Cache>> open(const StoreOptions& options, AttachOptions::Mode mode);
  // The new cache shares this one's client of the pool, and its connections.
  Result<std::shared_ptr<Cache>> in_namespace(std::string_view name) const;
  Cache(std::shared_ptr<Pool> own_pool, std::shared_ptr<Cluster> own_cluster,
        OpenNamespace own_space);

  // It must come before any other call.
  void add_tier(std::unique_ptr<Tier> tier) { tiers_.push_back(std::move(tier)); }
  [[nodiscard]] bool inherited() const { return pool.inherited(); }

  // Tells whether a key that the pool lacks may be elsewhere.
  [[nodiscard]] bool has_other_tiers() const;
  // Asks every tier about the keys at these indices, under one deadline. A tier that does not
  // answer has no copies.
  [[nodiscard]] Locations locate(Keys keys, Indices indices, Copies copies, TimeoutKind timeout);

  // Returns the tier that takes such a put, or null for the pool.
  [[nodiscard]] Tier* tier_for(const Placement& placement) const;
  Statuses put(std::span<const PutItem> items, const Placement& placement);
  // While it holds, a value in memory may have been removed by another host.
  [[nodiscard]] bool is_cut_off() const;
  // A put on such a host calls it first, or it would be lost with the old value.
  void drop_from_memory(Keys keys);
  // Moves values between memory and disk, at each host that has them.
  Statuses move(Keys keys, TierKind to);
  Statuses retain(Keys keys, std::chrono::milliseconds duration);
  // These two remove from the pool's memory whatever else fails.
  Statuses remove(Keys keys);
  Status clear(Removal::Of what, RemovalScope scope);
  // Frees scratch values whose return would do no harm. Unlike a removal, it waits for no host that
  // is away, and leaves nothing in the cluster's log.
  void discard(Keys keys);
  std::vector<KeyState> explain(Keys keys);

  // Pins and drafts can keep these for longer.
  const std::shared_ptr<Pool> shared_pool;
  const std::shared_ptr<Cluster> shared_cluster;
  const OpenNamespace shared_space;
  Pool& pool;
  Cluster& cluster;
  const Namespace space;
  LookUpCounter look_ups;

 private:
  [[nodiscard]] std::vector<Removal> removals_of(Keys keys) const;
  Statuses remove_from_tiers(Removals removals, RemovalScope scope);
  template <typename Call>
  void merge_from_tiers(Keys keys, std::span<Status> results, Call call);

  std::vector<std::unique_ptr<Tier>> tiers_;
};

}  // namespace npukit::store
