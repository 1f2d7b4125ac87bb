#include "cli/store/activity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"

namespace npukit::cli {
namespace {

Activity::Latency latency_between(const char* name, const Histogram& before, Histogram now,
                                  double seconds) {
  for (std::size_t i = 0; i < now.buckets.size(); ++i) now.buckets[i] -= before.buckets[i];
  const auto calls = static_cast<double>(std::reduce(now.buckets.begin(), now.buckets.end()));
  if (calls == 0) return {name};
  int bucket = 0;
  for (std::uint64_t seen = now.buckets[0]; static_cast<double>(seen) < 0.99 * calls;) {
    seen += now.buckets[++bucket];
  }
  return {name, calls / seconds, static_cast<double>(now.total_ns - before.total_ns) / 1e3 / calls,
          std::ldexp(1.0, bucket)};
}

void add_namespaces(Activity& activity, const Sample& before, const Sample& now) {
  for (const NamespaceStats& space : now.namespaces) {
    const auto found = std::ranges::find(before.namespaces, space.name, &NamespaceStats::name);
    const NamespaceStats earlier = found == before.namespaces.end() ? NamespaceStats{} : *found;
    const auto rate = [&](std::uint64_t NamespaceStats::* count) {
      return static_cast<double>(growth(earlier.*count, space.*count)) / activity.seconds;
    };
    activity.namespaces.push_back({space, HitRate::of(space, earlier),
                                   rate(&NamespaceStats::lookup_keys),
                                   rate(&NamespaceStats::evictions)});
    activity.hit_rate += activity.namespaces.back().hit_rate;
    activity.total_hit_rate += HitRate::of(space);
  }
  if (!now.is_whole_pool || activity.total_hit_rate.asked_tokens != 0) return;
  // The pool's counts also have the namespaces that have gone.
  activity.hit_rate = {growth(before.pool.lookup_keys, now.pool.lookup_keys),
                       growth(before.pool.lookup_hits, now.pool.lookup_hits)};
  activity.total_hit_rate = {now.pool.lookup_keys, now.pool.lookup_hits};
}

}  // namespace

Result<Sample> take_sample(Store& store, const NamespaceName& named) {
  Sample sample{store.pool_name()};
  NPUKIT_ASSIGN(sample.pool, store.stats());
  --sample.pool.clients;  // This command.
  NPUKIT_ASSIGN(sample.traffic, store.traffic());
  NPUKIT_ASSIGN(sample.agent, store.agent_status());
  sample.is_whole_pool = !named;
  NPUKIT_ASSIGN(sample.namespaces, shown_namespaces(store, named));
  sample.time = std::chrono::steady_clock::now();
  if (sample.agent.directory == DirectoryState::Up) {
    sample.hosts = store.hosts().value_or(std::vector<HostInfo>{});
  }
  return sample;
}

Activity activity_between(const Sample& before, const Sample& now) {
  const double seconds =
      std::max(std::chrono::duration<double>(now.time - before.time).count(), 1e-3);
  const auto rate = [&](std::uint64_t first, std::uint64_t last) {
    return static_cast<double>(growth(first, last)) / seconds;
  };
  const auto flow = [&](const char* name, const char* label, Traffic::Flow Traffic::* which) {
    const Traffic::Flow first = before.traffic.*which;
    const Traffic::Flow last = now.traffic.*which;
    return Activity::Flow{name, label, rate(first.values, last.values),
                          rate(first.bytes, last.bytes)};
  };
  const auto of_agent = [&](std::uint64_t AgentStats::* which) {
    return rate(before.agent.stats.*which, now.agent.stats.*which);
  };
  const auto latency = [&](const char* name, Histogram Traffic::* which) {
    return latency_between(name, before.traffic.*which, now.traffic.*which, seconds);
  };

  Activity activity{.seconds = seconds};
  add_namespaces(activity, before, now);
  activity.flows = {
      {"lookups", "Looked up", rate(before.pool.lookup_keys, now.pool.lookup_keys)},
      flow("memory_hits", "Read from memory", &Traffic::memory_hits),
      flow("disk_hits", "Read from disk", &Traffic::disk_hits),
      flow("remote_hits", "Read from other hosts", &Traffic::remote_hits),
      {"misses", "Reads that missed", rate(before.traffic.misses, now.traffic.misses)},
      flow("puts", "Puts", &Traffic::puts),
      {"evictions", "Evictions", rate(before.pool.evictions, now.pool.evictions)},
      {"disk_writes", "Written to disk", of_agent(&AgentStats::disk_writes),
       of_agent(&AgentStats::disk_written_bytes)},
      {"sent", "Read by other hosts", {}, of_agent(&AgentStats::sent_bytes)},
      {"received", "Put by other hosts", {}, of_agent(&AgentStats::received_bytes)}};
  activity.latencies = {latency("lookup", &Traffic::look_up_latency),
                        latency("get", &Traffic::get_latency),
                        latency("put", &Traffic::put_latency)};
  return activity;
}

}  // namespace npukit::cli
