#include "store/tiers/remote/remote_tier.h"

#include "store/core/fan_out.h"
#include "store/core/transport/host_tier.h"
#include "store/tiers/pool/lending.h"
#include "store/tiers/pool/writing.h"
#include "store/tiers/remote/placing.h"

namespace npukit::store {
namespace {

class RemoteTier final : public HostTier {
 public:
  RemoteTier(Pool& pool, Cluster& cluster)
      : HostTier(pool.copier), pool_(pool), control_(pool.control), cluster_(cluster) {}

  bool is_active() override { return cluster_.has_peers(); }

  void locate(const LookUpRequest& request, Locations& found) override {
    std::vector<bool> is_found(request.keys.size());
    if (request.copies == Copies::Nearest) {
      for (const Location& location : found.found_so_far()) is_found[location.key] = true;
    }
    const auto asked =
        indices_where(is_found.size(), [&](std::uint32_t i) { return !is_found[i]; });
    if (asked.empty()) return;
    std::vector<Digest> digests(asked.size());
    for (std::size_t at = 0; at < asked.size(); ++at)
      digests[at] = Digest::of(request.keys[asked[at]]);
    const auto records = cluster_.find(digests, request.timeout, request.deadline);
    if (!records) {
      found.complete = Failure(records.error());
      return;
    }

    const std::shared_ptr<const ClusterView> view = cluster_.view();
    found.keep_alive(view);
    Incarnation last = 0;
    Host* host = nullptr;
    for (const KeyRecord& record : *records) {
      if (std::exchange(last, record.holder) != record.holder) {
        const auto known = view->by_incarnation.find(last);
        const bool counts = known != view->by_incarnation.end() &&
                            (request.copies == Copies::All || !known->second->is_down());
        host = counts ? known->second.get() : nullptr;
      }
      if (host != nullptr && record.info.size <= kMaxPoolBytes)
        found.add({asked[record.key], this, host, record.info});
    }
  }

  // It takes the puts of a pool with no memory, and those that need a copy on another host.
  bool takes(const Placement& placement) override {
    const auto& ranks = placement.preferred_ranks;
    const bool prefers_others = ranks.size() > 1 || (ranks.size() == 1 && ranks[0] != pool_.rank());
    return placement.replicas != 1 || prefers_others ||
           (control_.has(ControlBlock::kPeers) &&
            pool_.index.header.ready_arenas.load(std::memory_order_relaxed) == 0);
  }

  Statuses write(std::span<const PutItem> items, const Placement& placement) override {
    return place_values(pool_, *cluster_.view(), items, placement,
                        [this](Host& host, std::span<const PutItem> some) {
                          return host.is_local ? write_batch(pool_, some) : send(host, some);
                        });
  }

  Statuses move(Keys keys, TierKind to) override {
    if (!is_active()) return {};
    cluster_.wait_until_published();
    return act_on_hosts(action_for(to), keys, Copies::Reachable);
  }

  Statuses remove(Keys keys) override {
    // The agent retracts the keys from the directory. With a disk, it has been told already.
    if (is_in_cluster() && !control_.has(ControlBlock::kDisk))
      pool_.agent.act(Action::Remove, keys);
    return is_active() ? act_on_hosts(Action::Remove, keys, Copies::All) : Statuses();
  }

  Status clear(ClearScope scope) override {
    if (!is_in_cluster()) return {};
    if (scope == ClearScope::ThisHost) {
      if (!control_.has(ControlBlock::kDisk)) pool_.agent.act(Action::ClearLocal);
      return {};
    }
    const bool had_joined = control_.has(ControlBlock::kJoined);
    Status cleared = pool_.agent.act(Action::Clear).front();
    if (!control_.has(ControlBlock::kPeers)) return {};
    return had_joined ? cleared : cluster_.directory_down();
  }

 private:
  [[nodiscard]] bool is_in_cluster() const {
    return control_.has(ControlBlock::kJoined | ControlBlock::kPeers);
  }

  Statuses act_on_hosts(Action action, Keys keys, Copies copies) {
    Locations where;
    locate({keys, copies, TimeoutKind::Transfer, pool_.agent.deadline(TimeoutKind::Transfer)},
           where);
    Statuses results(keys.size(), no_such_key());
    if (action == Action::Remove && !where.complete) results.assign(keys.size(), where.complete);

    FanOut<Host> hosts;
    for (const Location& copy : where.found_so_far()) {
      hosts.add(static_cast<Host&>(*copy.source), copy.key);
    }
    std::mutex mutex;
    hosts.run([&](Host& host, Indices indices) {
      Statuses answers = host.act(action, pick(keys, indices));
      // A look-up must show the values in memory when a prefetch returns. A ping publishes them.
      if (action == Action::Prefetch) host.act(Action::Ping);
      const std::scoped_lock lock(mutex);
      for (std::size_t at = 0; at < indices.size(); ++at) {
        merge_status(results[indices[at]], std::move(answers[at]));
      }
    });
    return results;
  }

  Pool& pool_;
  const ControlBlock& control_;
  Cluster& cluster_;
};

}  // namespace

std::unique_ptr<Tier> make_remote_tier(Pool& pool, Cluster& cluster) {
  return std::make_unique<RemoteTier>(pool, cluster);
}

}  // namespace npukit::store
