#include "native/http/reports.h"

#include <ctime>
#include <numeric>

#include "native/calls.h"

namespace npukit::memcache {
namespace {

struct CallCounts {
  CallCounts(Store& store, std::size_t call)
      : successes(total(store, call, Outcome::Success)),
        not_found(total(store, call, Outcome::NotFound)),
        failures(total(store, call, Outcome::Failure)) {}

  [[nodiscard]] std::uint64_t requests() const { return successes + not_found + failures; }

  std::uint64_t successes;
  std::uint64_t not_found;
  std::uint64_t failures;
};

bool can_miss(std::size_t call) {
  return call >= static_cast<std::size_t>(Call::Get) &&
         call <= static_cast<std::size_t>(Call::BatchUpdateState);
}

void add_memcache_capacity(MetricsPage& page, const Capacity& cluster) {
  const auto by_segment = [&](std::uint64_t HostMedium::* field) {
    for (const HostMedium& one : cluster.segments) page.where("segment", one.name, one.*field);
  };
  const auto by_medium = [&](std::uint64_t HostMedium::* field) {
    page.where("medium", "hbm", 0).where("medium", "dram", cluster.total("DRAM").*field);
    const HostMedium disks = cluster.total("SSD");
    if (disks.capacity_bytes != 0) page.where("medium", "ssd", disks.*field);
  };
  page.gauge("memcache_segment_capacity_bytes", "Capacity of each medium of each host.");
  by_segment(&HostMedium::capacity_bytes);
  page.gauge("memcache_segment_allocated_bytes", "Bytes used in each medium of each host.");
  by_segment(&HostMedium::used_bytes);
  page.gauge("memcache_total_capacity_bytes", "Capacity of the cluster.");
  by_medium(&HostMedium::capacity_bytes);
  page.gauge("memcache_allocated_bytes", "Bytes used in the cluster.");
  by_medium(&HostMedium::used_bytes);
  page.gauge("memcache_stored_keys", "Values in the cluster's memory.").is(cluster.objects);
}

struct MemcacheCount {
  const char* metric;
  const char* word;  // The summary line uses this name.
  const char* help;
  std::uint64_t value;
};

std::array<MemcacheCount, 8> memcache_counts(const Readings& readings) {
  const AgentStats& agent = readings.agent.stats;
  const Traffic& traffic = readings.traffic;
  return {{{"evict_operations", "evict", "Values evicted.", readings.pool.evictions},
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

void add_memcache_counts(MetricsPage& page, Store& store, const Readings& readings) {
  for (const MemcacheCount& count : memcache_counts(readings)) {
    page.counter(fmt::format("memcache_{}_total", count.metric), count.help).is(count.value);
  }
  for (std::size_t call = 0; call < kCallNames.size(); ++call) {
    const CallCounts counts(store, call);
    const auto add = [&](const char* what, const char* help, std::uint64_t value) {
      page.counter(fmt::format("memcache_{}_{}_total", kCallNames[call], what), help).is(value);
    };
    add("requests", "Calls on this host.", counts.requests());
    add("successes", "Calls that succeeded.", counts.successes);
    add("failures", "Calls that failed.", counts.failures);
    if (can_miss(call)) add("not_found", "Calls that missed a key.", counts.not_found);
  }
}

// Returns the upper bound of the bucket that has the call of that rank, counted from 1.
double microseconds_of(const Histogram& latency, double rank) {
  std::uint64_t calls = 0;
  std::size_t bucket = 0;
  while (bucket + 1 < latency.buckets.size() &&
         static_cast<double>(calls += latency.buckets[bucket]) < rank) {
    ++bucket;
  }
  return upper_microseconds(bucket);
}

}  // namespace

void add_metrics(MetricsPage& page, Store& store, const Readings& readings) {
  add_memcache_capacity(page, Capacity(readings.hosts));
  add_memcache_counts(page, store, readings);
}

std::string summary_line(Store& store, const Readings& readings) {
  const Capacity cluster(readings.hosts);
  std::string line = fmt::format("keys={}", cluster.objects);
  for (const MemcacheCount& count : memcache_counts(readings)) {
    line += fmt::format(" {}={}", count.word, count.value);
  }
  const HostMedium memory = cluster.total("DRAM");
  const HostMedium disks = cluster.total("SSD");
  line += fmt::format(" hbm_used=0/0 dram_used={}/{} ssd_used={}/{}", memory.used_bytes,
                      memory.capacity_bytes, disks.used_bytes, disks.capacity_bytes);
  for (std::size_t call = 0; call < kCallNames.size(); ++call) {
    const CallCounts counts(store, call);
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

}  // namespace npukit::memcache
