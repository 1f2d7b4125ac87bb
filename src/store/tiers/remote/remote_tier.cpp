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
  RemoteTier(Pool& pool, Cluster& cluster, const Namespace& space)
      : HostTier(pool.copier, space.id),
        pool_(pool),
        control_(pool.control),
        cluster_(cluster),
        space_(space) {}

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
      digests[at] = Digest::of({space_.id, request.keys[asked[at]]});
    const auto records = cluster_.find(digests, request.timeout, request.deadline, &found.complete);
    if (!records) {
      found.complete = Failure(records.error());
      return;
    }

    const std::shared_ptr<const ClusterView> view = cluster_.view();
    found.keep_alive(view);
    // Hosts retract the records of dead values in their own time.
    WallTime dead_until = space_.record->cluster_cleared_at.load(kRelaxed);
    if (const auto ttl = static_cast<WallTime>(space_.record->ttl_ns.get()); ttl != 0) {
      dead_until = std::max(dead_until, pool_.clock.now() - control_.clock_offset - ttl);
    }
    Incarnation last = 0;
    Host* host = nullptr;
    bool is_away = false;
    for (const KeyRecord& record : *records) {
      if (std::exchange(last, record.holder) != record.holder) {
        const auto known = view->by_incarnation.find(last);
        const bool counts = known != view->by_incarnation.end() &&
                            (request.copies == Copies::All || !known->second->is_down());
        host = counts ? known->second.get() : nullptr;
        is_away = !counts && last != view->config->incarnation;
      }
      if (record.info.size > kMaxPoolBytes || record.info.put_at <= dead_until) continue;
      if (host != nullptr) found.add({asked[record.key], this, host, record.info});
      if (is_away) found.unreachable.push_back(asked[record.key]);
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
                          return host.is_local ? write_batch(pool_, space_, some)
                                               : send_with_name(host, some);
                        });
  }

  Statuses move(Keys keys, TierKind to) override {
    if (!is_active()) return {};
    cluster_.wait_until_published();
    return act_on_hosts(action_for(to), keys);
  }

  void discard(Keys keys) override {
    if (is_active()) act_on_hosts(Action::Discard, keys);
  }

  Statuses retain(Keys keys, std::chrono::milliseconds duration) override {
    return is_active() ? act_on_hosts(Action::Retain, keys, duration) : Statuses();
  }

  Statuses remove(Removals removals, RemovalScope scope) override {
    if (!control_.has(ControlBlock::kInCluster)) return {};
    if (scope != RemovalScope::Cluster) {
      // The agent retracts the keys from the directory. With a disk, it has been told already.
      if (!control_.has(ControlBlock::kDisk)) pool_.agent.remove(removals, scope);
      return {};
    }
    if (!pool_.agent.is_up(TimeoutKind::Transfer)) {
      const bool is_frozen = pool_.attachment->is_alive(control_.agent);
      return {
          removals.size(),
          fail(ErrorCode::Unreachable,
               "pool '{}' is part of a cluster, whose other hosts cannot be told while its "
               "agent {}",
               pool_.attachment->name(),
               is_frozen ? "does not respond. Resume or restart it"
                         : "is not running. To leave the cluster, start its agent without one")};
    }
    const std::vector<bool> is_listed = listed_elsewhere(removals);
    Statuses results = pool_.agent.remove(removals, scope);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i] && !is_listed[i]) results[i] = no_such_key();
    }
    return results;
  }

  void explain(Keys keys, std::span<KeyState> states) override {
    if (!control_.has(ControlBlock::kInCluster) || !control_.has(ControlBlock::kEverHadPeers))
      return;
    FanOut<Host> hosts;
    const std::shared_ptr<const ClusterView> view = cluster_.view();
    for (const std::shared_ptr<Host>& host : view->others) hosts.add(*host, 0);
    std::mutex mutex;
    std::vector<std::pair<const Host*, Statuses>> replies;
    hosts.run([&](Host& host, Indices) {
      Statuses answers = host.act(Action::Explain, FullKeys(space_.id, keys));
      // A ping publishes the values that were only just put.
      const auto is_stored = [](const Status& answer) { return answer.has_value(); };
      if (std::ranges::any_of(answers, is_stored)) host.act(Action::Ping);
      const std::scoped_lock lock(mutex);
      replies.emplace_back(&host, std::move(answers));
    });
    Locations where;
    locate({keys, Copies::All, TimeoutKind::Transfer, pool_.agent.deadline(TimeoutKind::Transfer)},
           where);
    for (const auto& [host, answers] : replies) {
      std::vector<bool> is_listed(keys.size());
      for (const Location& copy : where.found_so_far()) {
        if (copy.source == host) is_listed[copy.key] = true;
      }
      for (std::uint32_t i = 0; i < keys.size(); ++i) {
        const KeyState state = state_of(answers[i]);
        if (state == KeyState::Unreachable && !is_listed[i]) continue;
        // A read finds only the copies that the directory lists.
        merge_state(states[i],
                    state == KeyState::Stored && !is_listed[i] ? KeyState::Unreachable : state);
      }
    }
    for (const std::uint32_t i : where.unreachable) merge_state(states[i], KeyState::Unreachable);
    // The directory soon forgets what a host held when it left.
    const bool misses_a_host = pool_.clock.now() < view->config->misses_a_host_until;
    for (KeyState& state : states) {
      if (!where.complete || (misses_a_host && state == KeyState::Unknown)) {
        merge_state(state, KeyState::Unreachable);
      }
    }
  }

 private:
  // A host learns only a namespace's id from its keys.
  Statuses send_with_name(Host& host, std::span<const PutItem> items) {
    Statuses results = send(host, items);
    const std::string name = name_of(*space_.record);
    const std::string_view text = name;
    const bool is_new = introduced_[host.rank % kMaxHosts].exchange(host.pool_id) != host.pool_id;
    if (is_new && space_.id != 0) host.act(Action::Introduce, {&text, 1});
    return results;
  }

  // Tells for each removal of a key whether another host has published it.
  std::vector<bool> listed_elsewhere(Removals removals) {
    std::vector<bool> is_listed(removals.size());
    if (!is_active() || removals.front().of != Removal::Of::Key) return is_listed;
    std::vector<Digest> digests(removals.size());
    std::ranges::transform(removals, digests.begin(), &Removal::target);
    const std::shared_ptr<const ClusterView> view = cluster_.view();
    // A large batch takes longer than a get may wait, and a removal is in no hurry.
    const auto records =
        cluster_.find(digests, TimeoutKind::Transfer, Clock::now() + std::chrono::seconds(1));
    for (const KeyRecord& record : records.value_or(std::vector<KeyRecord>())) {
      if (view->by_incarnation.contains(record.holder)) is_listed[record.key] = true;
    }
    return is_listed;
  }

  Statuses act_on_hosts(Action action, Keys keys, std::chrono::milliseconds duration = {}) {
    Locations where;
    locate({keys, Copies::Reachable, TimeoutKind::Transfer,
            pool_.agent.deadline(TimeoutKind::Transfer)},
           where);
    Statuses results(keys.size(), no_such_key());
    FanOut<Host> hosts;
    for (const Location& copy : where.found_so_far()) {
      hosts.add(static_cast<Host&>(*copy.source), copy.key);
    }
    std::mutex mutex;
    hosts.run([&](Host& host, Indices indices) {
      Statuses answers = host.act(action, FullKeys(space_.id, pick(keys, indices)), duration);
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
  const Namespace space_;
  // Each rank has the pool that has been told the name.
  std::array<std::atomic<std::uint64_t>, kMaxHosts> introduced_{};
};

}  // namespace

std::unique_ptr<Tier> make_remote_tier(Pool& pool, Cluster& cluster, const Namespace& space) {
  return std::make_unique<RemoteTier>(pool, cluster, space);
}

}  // namespace npukit::store
