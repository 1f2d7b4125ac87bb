#include "store/tiers/remote/placing.h"

#include <cmath>
#include <set>
#include <unordered_map>

#include "store/core/fan_out.h"

namespace npukit::store {
namespace {

// A host that refuses a value is replaced by the next, this many times.
constexpr int kMaxRounds = 3;

// Holds the hosts with memory. The own agent stands for this pool, which is written to directly.
struct Candidates {
  std::vector<Host*> preferred;
  std::vector<Host*> others;
  Host* own = nullptr;  // It is null if it has no memory, or is preferred.
};

Result<Candidates> candidates_for(const Pool& pool, const ClusterView& view,
                                  const Placement& placement) {
  const std::set<std::uint32_t> preferred(placement.preferred_ranks.begin(),
                                          placement.preferred_ranks.end());
  if (placement.replicas == 0 || preferred.size() > placement.replicas) {
    return fail(ErrorCode::InvalidArgument, "{} replicas cannot go to {} preferred hosts",
                placement.replicas, preferred.size());
  }
  const ControlBlock& control = pool.control;
  Candidates hosts;
  if (pool.index.capacity() != 0) {
    hosts.own = &pool.agent.host();
    if (preferred.contains(pool.rank())) hosts.preferred.push_back(std::exchange(hosts.own, {}));
  }
  for (const std::shared_ptr<Host>& host : view.others) {
    if (!control.has(ControlBlock::kPeers) || host->is_down()) continue;
    if (host->record.usage.capacity_bytes == 0) continue;
    (preferred.contains(host->rank) ? hosts.preferred : hosts.others).push_back(host.get());
  }
  if (hosts.preferred.size() < preferred.size()) {
    return fail(ErrorCode::NoSpace, "a preferred rank is not that of a live host with memory");
  }
  const std::size_t count = hosts.preferred.size() + hosts.others.size() + (hosts.own ? 1 : 0);
  if (count < placement.replicas) {
    return fail(ErrorCode::NoSpace, "{} replicas were asked for, but {} live hosts have memory",
                placement.replicas, count);
  }
  return hosts;
}

// Rendezvous hashing: all clients rank the hosts alike for a key, and larger ones win more often.
std::vector<Host*> ranked_for(std::string_view key, const Candidates& hosts, std::size_t count) {
  std::vector<std::pair<double, Host*>> scored;
  const std::string_view name = Group::of(key).name;  // A group stays together.
  for (Host* const host : hosts.others) {
    const std::uint64_t hash = XXH3_64bits_withSeed(name.data(), name.size(), host->pool_id);
    const double uniform = std::ldexp(static_cast<double>(hash >> 11) + 0.5, -53);
    const auto capacity = static_cast<double>(host->record.usage.capacity_bytes);
    scored.emplace_back(-std::log(uniform) / capacity, host);
  }
  std::ranges::sort(scored);
  std::vector<Host*> ranked = hosts.preferred;
  if (hosts.own != nullptr) ranked.push_back(hosts.own);
  for (const auto& [score, host] : scored) {
    if (ranked.size() < count) ranked.push_back(host);
  }
  return ranked;
}

struct Progress {
  std::vector<Host*> hosts;
  std::size_t asked = 0;
  std::size_t stored = 0;
  bool has_failed = false;
};

}  // namespace

Statuses place_values(Pool& pool, const ClusterView& view, std::span<const PutItem> items,
                      const Placement& placement, const StoreAt& store_at) {
  const Result<Candidates> hosts = candidates_for(pool, view, placement);
  if (!hosts) return {items.size(), Failure(hosts.error())};
  Statuses results(items.size());
  std::vector<Progress> progress(items.size());
  // A key's first value is the one that stays, and a batch's values travel in no fixed order.
  std::unordered_map<std::string_view, std::size_t> first_of_key;
  std::vector<std::pair<std::size_t, std::size_t>> repeats;
  for (std::size_t i = 0; i < items.size(); ++i) {
    results[i] = validated_size(items[i]).map([](std::uint64_t) {});
    if (!results[i]) continue;
    if (const auto [first, is_new] = first_of_key.emplace(items[i].key, i); !is_new) {
      repeats.emplace_back(i, first->second);
      continue;
    }
    progress[i].hosts = ranked_for(items[i].key, *hosts, placement.replicas + kMaxRounds - 1);
  }

  std::mutex mutex;
  const auto store_some = [&](Host& host, Indices indices) {
    Statuses stored = store_at(host, pick(items, indices));
    const bool is_binding = std::ranges::count(hosts->preferred, &host) != 0;
    const std::scoped_lock lock(mutex);
    for (std::size_t at = 0; at < indices.size(); ++at) {
      Progress& item = progress[indices[at]];
      item.stored += stored[at] ? 1 : 0;
      item.has_failed = item.has_failed || (is_binding && !stored[at]);
      if (!stored[at]) results[indices[at]] = std::move(stored[at]);
    }
  };
  for (int round = 0; round < kMaxRounds; ++round) {
    FanOut<Host> requests;
    for (std::uint32_t i = 0; i < items.size(); ++i) {
      Progress& item = progress[i];
      const std::size_t wanted = item.has_failed ? 0 : placement.replicas - item.stored;
      const std::size_t end = std::min(item.asked + wanted, item.hosts.size());
      while (item.asked < end) requests.add(*item.hosts[item.asked++], i);
    }
    requests.run(store_some);
  }
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (progress[i].stored == placement.replicas) results[i] = {};
  }
  for (const auto& [repeat, first] : repeats) results[repeat] = results[first];
  return results;
}

}  // namespace npukit::store
