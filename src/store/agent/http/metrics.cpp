#include "store/agent/http/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>

#include "base/errors.h"
#include "base/escape.h"
#include "store/agent/http/message.h"
#include "store/agent/http/namespaces.h"

namespace npukit::store::http {
namespace {

void add_pool(MetricsPage& page, const Readings& readings) {
  const PoolStats& pool = readings.pool;
  page.gauge("npukit_info", "The version, the pool and the host's name.")
      .is(1, {{"version", NPUKIT_VERSION},
              {"pool", readings.pool_name},
              {"name", printable(readings.agent.name)}});
  const AgentStats& agent = readings.agent.stats;
  page.gauge("npukit_objects", "Values that this host holds.")
      .where("tier", "memory", pool.objects)
      .where("tier", "disk", agent.disk_objects);
  page.gauge("npukit_used_bytes", "Bytes that this host's values take.")
      .where("tier", "memory", pool.used_bytes)
      .where("tier", "disk", agent.disk_used_bytes);
  page.gauge("npukit_capacity_bytes", "This host's capacity.")
      .where("tier", "memory", pool.capacity_bytes)
      .where("tier", "disk", agent.disk_capacity_bytes);
  page.gauge("npukit_index_bytes", "Memory that the index has touched.").is(pool.index_bytes);
  page.gauge("npukit_clients", "Clients of the pool.").is(pool.clients);
  page.gauge("npukit_pinned_objects", "Values being read or leased.").is(pool.pinned_objects);
  page.counter("npukit_lookup_keys_total", "Keys that look-ups asked about.").is(pool.lookup_keys);
  page.counter("npukit_lookup_hits_total", "Keys that look-ups found, in any tier.")
      .is(pool.lookup_hits);
  page.counter("npukit_evictions_total", "Values that left memory to free space.")
      .is(pool.evictions);
  page.counter("npukit_recoveries_total", "Writers that died holding the pool's lock.")
      .is(pool.recoveries);
}

void add_traffic(MetricsPage& page, const Traffic& traffic) {
  const auto by_tier = [&](std::uint64_t Traffic::Flow::* field) {
    page.where("tier", "memory", traffic.memory_hits.*field)
        .where("tier", "disk", traffic.disk_hits.*field)
        .where("tier", "remote", traffic.remote_hits.*field);
  };
  page.counter("npukit_hits_total", "Values that clients read, by where they were.");
  by_tier(&Traffic::Flow::values);
  page.counter("npukit_hit_bytes_total", "Bytes that clients read, by where they were.");
  by_tier(&Traffic::Flow::bytes);
  page.counter("npukit_misses_total", "Reads of a key that no tier had.").is(traffic.misses);
  page.counter("npukit_puts_total", "Values that clients stored.").is(traffic.puts.values);
  page.counter("npukit_put_bytes_total", "Bytes that clients stored.").is(traffic.puts.bytes);
  page.histogram("npukit_call_duration_seconds", "The time of whole calls, of any number of keys.")
      .where("call", "lookup", traffic.look_up_latency)
      .where("call", "get", traffic.get_latency)
      .where("call", "put", traffic.put_latency);
}

void add_namespaces(MetricsPage& page, const std::vector<NamespaceStats>& spaces) {
  using Stats = NamespaceStats;
  const auto each = [&](auto value_of, const MetricsPage::Labels& others = {}) {
    for (const Stats& space : spaces) {
      MetricsPage::Labels labels = {{"namespace", space.name}};
      labels.insert(labels.end(), others.begin(), others.end());
      page.is(std::invoke(value_of, space), std::move(labels));
    }
  };
  page.gauge("npukit_namespace_objects", "Values that this host holds.");
  each(&Stats::objects, {{"tier", "memory"}});
  each(&Stats::disk_objects, {{"tier", "disk"}});
  page.gauge("npukit_namespace_used_bytes", "Bytes that this host's values take.");
  each(&Stats::used_bytes, {{"tier", "memory"}});
  each(&Stats::disk_used_bytes, {{"tier", "disk"}});
  page.gauge("npukit_namespace_retained_bytes", "Bytes that are kept from eviction.");
  each(&Stats::retained_bytes);
  page.gauge("npukit_namespace_quota_bytes", "The quota on each host, or 0 for none.");
  each(&Stats::quota_bytes);
  page.gauge("npukit_namespace_ttl_seconds", "The time until a value expires, or 0 for never.");
  each([](const Stats& space) { return std::chrono::duration<double>(space.ttl).count(); });
  page.counter("npukit_namespace_lookup_keys_total", "Keys that look-ups asked about.");
  each(&Stats::lookup_keys);
  page.counter("npukit_namespace_lookup_hits_total", "Keys that look-ups found, in any tier.");
  each(&Stats::lookup_hits);
  page.counter("npukit_namespace_asked_tokens_total", "Prompt tokens, counted once a request.");
  each(&Stats::asked_tokens);
  page.counter("npukit_namespace_served_tokens_total", "Prompt tokens that the store served.");
  each(&Stats::served_tokens);
  page.counter("npukit_namespace_evictions_total", "Values that left memory to free space.");
  each(&Stats::evictions);
  page.gauge("npukit_namespace_recent_misses", "Misses of the last 5 to 10 minutes, by reason.");
  for (const KeyState reason : kMissReasons) {
    each([&](const Stats& space) { return space.recent_misses[static_cast<std::size_t>(reason)]; },
         {{"reason", to_string(reason)}});
  }
}

void add_readiness(MetricsPage& page, const std::vector<ReadinessCheck>& checks) {
  page.gauge("npukit_agent_ready", "Whether the agent can do all that it was asked to.")
      .is(std::ranges::none_of(checks, &ReadinessCheck::fails) ? 1 : 0);
  std::map<std::string_view, bool> causes;
  for (const ReadinessCheck& check : checks) causes[check.cause] |= check.fails;
  page.gauge("npukit_agent_unready", "1 for each cause that keeps the agent from being ready.");
  for (const auto& [cause, holds] : causes) page.where("cause", cause, holds ? 1 : 0);
}

void add_cluster(MetricsPage& page, const Readings& readings) {
  const AgentStats& agent = readings.agent.stats;
  page.gauge("npukit_agent_up", "Whether the pool has an agent.")
      .is(readings.agent.running ? 1 : 0);
  page.gauge("npukit_directory_state", "1 for the state that the directory is in.");
  using enum DirectoryState;
  for (const DirectoryState state : {None, Waiting, Up, Down}) {
    page.where("state", to_string(state), state == readings.agent.directory ? 1 : 0);
  }
  page.counter("npukit_directory_timeouts_total", "Look-ups that gave up on the directory.")
      .is(readings.traffic.directory_timeouts);
  page.gauge("npukit_directory_listed_keys", "Keys of this host that the directory lists now.")
      .is(agent.listed_keys);
  page.gauge("npukit_directory_pending_changes", "Changes that are still to be published.")
      .is(agent.pending_listings);
  page.counter("npukit_directory_republications_total", "Times that all keys were published again.")
      .is(agent.republications);
  page.gauge("npukit_peers", "Other live hosts.").is(agent.peers);
  page.gauge("npukit_unreachable_peers", "Live hosts that failed a transfer, and are skipped.")
      .is(std::ranges::count(readings.hosts.all, false, &HostInfo::reachable));
  page.gauge("npukit_peer_connections", "Connections from other hosts.").is(agent.connections);
  page.counter("npukit_refused_connections_total", "Connections that the agent refused.")
      .is(agent.refused_connections);
  page.counter("npukit_sent_bytes_total", "Bytes that other hosts read here.").is(agent.sent_bytes);
  page.counter("npukit_received_bytes_total", "Bytes that other hosts stored here.")
      .is(agent.received_bytes);
}

void add_disk(MetricsPage& page, const AgentStats& agent) {
  page.gauge("npukit_disk_queued_objects", "Values waiting to be written.").is(agent.disk_queued);
  page.counter("npukit_disk_writes_total", "Values written to disk.").is(agent.disk_writes);
  page.counter("npukit_disk_written_bytes_total", "Bytes written to disk.")
      .is(agent.disk_written_bytes);
  page.counter("npukit_disk_reads_total", "Values read from disk.").is(agent.disk_reads);
  page.counter("npukit_disk_read_bytes_total", "Bytes read from disk.").is(agent.disk_read_bytes);
  page.counter("npukit_disk_missed_total", "Values that left memory before they were written.")
      .is(agent.disk_missed);
  page.counter("npukit_disk_damaged_total", "Values that failed their checksum.")
      .is(agent.disk_damaged);
  page.counter("npukit_disk_write_errors_total", "Failed writes.").is(agent.disk_write_errors);
  page.counter("npukit_disk_losses_total", "Times that the folder or its files were found gone.")
      .is(agent.disk_losses);
  page.gauge("npukit_disk_state", "1 for the state that the disk is in.");
  using enum DiskState;
  for (const DiskState state : {None, Ok, Recovered, Failing, Missing}) {
    page.where("state", to_string(state), state == agent.disk_state ? 1 : 0);
  }
}

}  // namespace

Result<HostList> HostList::of(Store& store, const AgentStatus& agent) {
  // A scrape must not wait for a directory that is known to be down.
  if (agent.directory != DirectoryState::Down) {
    if (auto hosts = store.hosts()) return HostList{std::move(*hosts)};
  }
  NPUKIT_ASSIGN(const PoolStats pool, store.stats());
  const HostInfo own{.rank = agent.rank,
                     .objects = pool.objects,
                     .used_bytes = pool.used_bytes,
                     .capacity_bytes = pool.capacity_bytes,
                     .disk_used_bytes = agent.stats.disk_used_bytes,
                     .disk_capacity_bytes = agent.stats.disk_capacity_bytes};
  return HostList{{own}, true};
}

Result<Readings> Readings::of(Store& store) {
  Readings readings{.pool_name = store.pool_name()};
  NPUKIT_ASSIGN(readings.agent, store.agent_status());
  NPUKIT_ASSIGN(readings.hosts, HostList::of(store, readings.agent));
  NPUKIT_ASSIGN(readings.pool, store.stats());
  NPUKIT_ASSIGN(readings.traffic, store.traffic());
  NPUKIT_ASSIGN(readings.namespaces, store.namespaces());
  return readings;
}

double upper_microseconds(std::size_t bucket) {
  return bucket + 1 < Histogram{}.buckets.size() ? std::ldexp(1.0, static_cast<int>(bucket))
                                                 : std::numeric_limits<double>::infinity();
}

std::string MetricsPage::text() const { return prometheus::TextSerializer().Serialize(families_); }

void add_store_metrics(MetricsPage& page, const Readings& readings) {
  add_pool(page, readings);
  add_traffic(page, readings.traffic);
  add_namespaces(page, readings.namespaces);
  add_readiness(page, readings.agent.checks);
  add_cluster(page, readings);
  add_disk(page, readings.agent.stats);
}

}  // namespace npukit::store::http
