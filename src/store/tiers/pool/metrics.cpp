#include "store/tiers/pool/metrics.h"

#include <algorithm>
#include <bit>
#include "base/ordering.h"

namespace npukit::store {

void Metrics::Timer::record() const {
  const std::uint64_t elapsed_ns = std::max<std::uint64_t>(
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_).count(), 1);
  const std::size_t bucket = std::bit_width((elapsed_ns - 1) / 1000);
  latency_->buckets[std::min(bucket, latency_->buckets.size() - 1)].fetch_add(1, kRelaxed);
  latency_->total_ns.fetch_add(elapsed_ns, kRelaxed);
}

Traffic Metrics::traffic() const {
  Traffic sum;
  const std::array flows = {&sum.memory_hits, &sum.disk_hits, &sum.remote_hits, &sum.puts};
  const std::array latencies = {&sum.look_up_latency, &sum.get_latency, &sum.put_latency};
  for (const MetricsShard& shard : control_->metrics) {
    for (std::size_t i = 0; i < flows.size(); ++i) {
      flows[i]->values += shard.flows[i].values.load(kRelaxed);
      flows[i]->bytes += shard.flows[i].bytes.load(kRelaxed);
    }
    for (std::size_t i = 0; i < latencies.size(); ++i) {
      latencies[i]->total_ns += shard.latencies[i].total_ns.load(kRelaxed);
      for (std::size_t bucket = 0; bucket < latencies[i]->buckets.size(); ++bucket) {
        latencies[i]->buckets[bucket] += shard.latencies[i].buckets[bucket].load(kRelaxed);
      }
    }
    sum.misses += shard.misses.load(kRelaxed);
    sum.directory_timeouts += shard.directory_timeouts.load(kRelaxed);
  }
  return sum;
}

std::uint64_t Metrics::calls(std::size_t call, std::size_t outcome) const {
  std::uint64_t sum = 0;
  for (const MetricsShard& shard : control_->metrics) {
    sum += shard.calls.at(call).at(outcome).load(kRelaxed);
  }
  return sum;
}

}  // namespace npukit::store
