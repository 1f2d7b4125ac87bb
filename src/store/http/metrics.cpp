#include "store/http/metrics.h"

#include <fmt/core.h>
#include <prometheus/text_serializer.h>

#include <cmath>
#include <ctime>
#include <limits>
#include <numeric>

#include "store/http/message.h"

namespace npukit::store::http {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

constexpr std::size_t kBuckets = Histogram{}.buckets.size();

double upper_microseconds(std::size_t bucket) {
  return bucket + 1 < kBuckets ? std::ldexp(1.0, static_cast<int>(bucket))
                               : std::numeric_limits<double>::infinity();
}

// The counting is done in shared memory, by other processes, so there is no registry to keep.
class Page {
 public:
  // Each starts a family, and the calls below add samples to the latest.
  Page& counter(std::string name, const char* help) {
    return start(std::move(name), help, MetricType::Counter);
  }
  Page& gauge(std::string name, const char* help) {
    return start(std::move(name), help, MetricType::Gauge);
  }
  Page& histogram(std::string name, const char* help) {
    return start(std::move(name), help, MetricType::Histogram);
  }

  Page& is(std::uint64_t value, Labels labels = {}) {
    prometheus::ClientMetric& sample = families_.back().metric.emplace_back();
    sample.label = std::move(labels);
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
    return *this;
  }
  Page& where(const char* label, std::string_view text, std::uint64_t value) {
    return is(value, {{label, std::string(text)}});
  }
  Page& where(const char* label, std::string_view text, const Histogram& latency) {
    auto& sample = where(label, text, 0).families_.back().metric.back().histogram;
    sample.sample_sum = static_cast<double>(latency.total_ns) / 1e9;
    for (std::size_t i = 0; i < kBuckets; ++i) {
      sample.sample_count += latency.buckets[i];
      sample.bucket.push_back({sample.sample_count, upper_microseconds(i) / 1e6});
    }
    return *this;
  }

  [[nodiscard]] std::string text() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  Page& start(std::string name, const char* help, MetricType type) {
    families_.push_back({std::move(name), help, type, {}});
    return *this;
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_pool(Page& page, const Figures& figures) {
  const PoolStats& pool = figures.pool;
  page.gauge("npukit_info", "The version, the pool and the host's name.")
      .is(1, {{"version", NPUKIT_VERSION},
              {"pool", figures.pool_name},
              {"name", as_line(figures.agent.name)}});
  const AgentStats& agent = figures.agent.stats;
  page.gauge("npukit_objects", "Values that this host holds.")
      .where("tier", "memory", pool.objects)
      .where("tier", "disk", agent.disk_objects);
  page.gauge("npukit_used_bytes", "Room that this host's values take.")
      .where("tier", "memory", pool.used_bytes)
      .where("tier", "disk", agent.disk_used_bytes);
  page.gauge("npukit_capacity_bytes", "Room that this host has.")
      .where("tier", "memory", pool.capacity_bytes)
      .where("tier", "disk", agent.disk_capacity_bytes);
  page.gauge("npukit_index_bytes", "Memory that the index has touched.").is(pool.index_bytes);
  page.gauge("npukit_clients", "Clients of the pool.").is(pool.clients);
  page.gauge("npukit_pinned_objects", "Values being read or leased.").is(pool.pinned_objects);
  page.counter("npukit_evictions_total", "Values that left memory to make room.")
      .is(pool.evictions);
  page.counter("npukit_recoveries_total", "Writers that died holding the pool's lock.")
      .is(pool.recoveries);
}

void add_traffic(Page& page, const Traffic& traffic) {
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

void add_cluster(Page& page, const Figures& figures) {
  const AgentStats& agent = figures.agent.stats;
  page.gauge("npukit_agent_up", "Whether the pool has an agent.").is(figures.agent.running ? 1 : 0);
  page.gauge("npukit_directory_state", "1 for the state that the directory is in.");
  using enum DirectoryState;
  for (const DirectoryState state : {None, Waiting, Up, Down}) {
    page.where("state", to_string(state), state == figures.agent.directory ? 1 : 0);
  }
  page.counter("npukit_directory_timeouts_total", "Look-ups that gave up on the directory.")
      .is(figures.traffic.directory_timeouts);
  page.gauge("npukit_directory_listed_keys", "Keys that this host has listed.")
      .is(agent.listed_keys);
  page.gauge("npukit_directory_pending_changes", "Changes that the directory has yet to hear of.")
      .is(agent.pending_listings);
  page.counter("npukit_directory_republications_total", "Times that all keys were listed afresh.")
      .is(agent.republications);
  page.gauge("npukit_peers", "Other live hosts.").is(agent.peers);
  page.gauge("npukit_unreachable_peers", "Live hosts that failed a transfer, and are skipped.")
      .is(figures.cluster.unreachable_hosts);
  page.gauge("npukit_peer_connections", "Connections from other hosts.").is(agent.connections);
  page.counter("npukit_refused_connections_total", "Connections that the agent turned away.")
      .is(agent.refused_connections);
  page.counter("npukit_sent_bytes_total", "Bytes that other hosts read here.").is(agent.sent_bytes);
  page.counter("npukit_received_bytes_total", "Bytes that other hosts stored here.")
      .is(agent.received_bytes);
}

void add_disk(Page& page, const AgentStats& agent) {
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

bool can_miss(std::size_t call) {
  return call >= static_cast<std::size_t>(Call::Get) &&
         call <= static_cast<std::size_t>(Call::BatchUpdateState);
}

void add_memcache_capacity(Page& page, const Capacity& cluster) {
  const auto by_segment = [&](std::uint64_t Segment::* field) {
    for (const Segment& one : cluster.segments) page.where("segment", one.name, one.*field);
  };
  const auto by_medium = [&](std::uint64_t Segment::* field) {
    page.where("medium", "hbm", 0).where("medium", "dram", cluster.total("DRAM").*field);
    const Segment disks = cluster.total("SSD");
    if (disks.capacity_bytes != 0) page.where("medium", "ssd", disks.*field);
  };
  page.gauge("memcache_segment_capacity_bytes", "Room in each medium of each host.");
  by_segment(&Segment::capacity_bytes);
  page.gauge("memcache_segment_allocated_bytes", "Room taken in each medium of each host.");
  by_segment(&Segment::used_bytes);
  page.gauge("memcache_total_capacity_bytes", "Room in the cluster.");
  by_medium(&Segment::capacity_bytes);
  page.gauge("memcache_allocated_bytes", "Room taken in the cluster.");
  by_medium(&Segment::used_bytes);
  page.gauge("memcache_stored_keys", "Values in the cluster's memory.").is(cluster.objects);
}

struct MemcacheCount {
  const char* metric;
  const char* word;  // In the summary.
  const char* help;
  std::uint64_t value;
};

std::array<MemcacheCount, 8> memcache_counts(const Figures& figures) {
  const AgentStats& agent = figures.agent.stats;
  const Traffic& traffic = figures.traffic;
  return {{{"evict_operations", "evict", "Values evicted.", figures.pool.evictions},
           {"rewarm", "rewarm", "Values read from disk.", agent.disk_reads},
           {"rewarm_failed", "rewarm_fail", "Values found damaged on disk.", agent.disk_damaged},
           {"rewarm_bytes", "rewarm_bytes_total", "Bytes read from disk.", agent.disk_read_bytes},
           {"flush_blobs", "flush_blobs", "Values written to disk.", agent.disk_writes},
           {"flush_bytes", "flush_bytes", "Bytes written to disk.", agent.disk_written_bytes},
           {"get_hits_dram", "get_hit_dram", "Values read from memory or from another host.",
            traffic.memory_hits.values + traffic.remote_hits.values},
           {"get_hits_ssd", "get_hit_ssd", "Values read from this host's disk.",
            traffic.disk_hits.values}}};
}

void add_memcache_counts(Page& page, const Figures& figures) {
  for (const MemcacheCount& count : memcache_counts(figures)) {
    page.counter(fmt::format("memcache_{}_total", count.metric), count.help).is(count.value);
  }
  for (std::size_t call = 0; call < kCallNames.size(); ++call) {
    const CallCounts& counts = figures.calls[call];
    const auto add = [&](const char* what, const char* help, std::uint64_t value) {
      page.counter(fmt::format("memcache_{}_{}_total", kCallNames[call], what), help).is(value);
    };
    add("requests", "Calls on this host.", counts.requests());
    add("successes", "Calls that succeeded.", counts.successes);
    add("failures", "Calls that failed.", counts.failures);
    if (can_miss(call)) add("not_found", "Calls that missed a key.", counts.not_found);
  }
}

// The upper bound of the bucket that has the call of that rank, counted from 1.
double microseconds_of(const Histogram& latency, double rank) {
  std::uint64_t calls = 0;
  std::size_t bucket = 0;
  while (bucket + 1 < kBuckets && static_cast<double>(calls += latency.buckets[bucket]) < rank) {
    ++bucket;
  }
  return upper_microseconds(bucket);
}

}  // namespace

std::string prometheus_text(const Figures& figures) {
  Page page;
  add_pool(page, figures);
  add_traffic(page, figures.traffic);
  add_cluster(page, figures);
  add_disk(page, figures.agent.stats);
  add_memcache_capacity(page, figures.cluster);
  add_memcache_counts(page, figures);
  return page.text();
}

std::string summary_line(const Figures& figures) {
  std::string line = fmt::format("keys={}", figures.cluster.objects);
  for (const MemcacheCount& count : memcache_counts(figures)) {
    line += fmt::format(" {}={}", count.word, count.value);
  }
  const Segment memory = figures.cluster.total("DRAM");
  const Segment disks = figures.cluster.total("SSD");
  line += fmt::format(" hbm_used=0/0 dram_used={}/{} ssd_used={}/{}", memory.used_bytes,
                      memory.capacity_bytes, disks.used_bytes, disks.capacity_bytes);
  for (std::size_t call = 0; call < kCallNames.size(); ++call) {
    const CallCounts& counts = figures.calls[call];
    line += fmt::format(" {0}_req={1} {0}_success={2} {0}_fail={3}", kCallNames[call],
                        counts.requests(), counts.successes, counts.failures);
    if (can_miss(call)) line += fmt::format(" {}_not_found={}", kCallNames[call], counts.not_found);
  }
  return line;
}

std::string latency_table(const Traffic& traffic) {
  static constexpr const char* kRow =
      "{:23}{:40}{:<15}{:15}{:15}{:15}{:<15}{:<15}{:<15}{:<15}{:<15}\n";
  std::string table = fmt::format(kRow, "TIME", "NAME", "BEGIN", "GOOD_END", "BAD_END", "ON_FLY",
                                  "P50(us)", "P99(us)", "AVG(us)", "MAX(us)", "TOTAL(us)");
  const Histogram& puts = traffic.put_latency;
  const std::uint64_t calls = std::reduce(puts.buckets.begin(), puts.buckets.end());
  if (calls == 0) return table;

  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%F %T", localtime_r(&now, &parts));
  const auto percentile = [&](double share) {
    return microseconds_of(puts, share * static_cast<double>(calls));
  };
  return table + fmt::format(kRow, stamp.data(), "NPUKIT_PUT", calls, "-", "-", "-",
                             percentile(0.5), percentile(0.99), puts.total_ns / calls / 1000,
                             percentile(1), puts.total_ns / 1000);
}

}  // namespace npukit::store::http
