#pragma once

#include <prometheus/metric_family.h>

#include <string>

#include "npukit/store.h"

namespace npukit::store::http {

struct HostList {
  static Result<HostList> of(Store& store, const AgentStatus& agent);

  std::vector<HostInfo> all;
  bool is_partial = false;  // The directory is down, so this host is the only one listed.
};

// Holds all that the metrics are made from, read at one moment.
struct Readings {
  static Result<Readings> of(Store& store);

  std::string pool_name;
  PoolStats pool;
  AgentStatus agent;
  Traffic traffic;
  HostList hosts;
  std::vector<NamespaceStats> namespaces;
};

double upper_microseconds(std::size_t bucket);

// The counting is done in shared memory, by other processes, so there is no registry to keep.
class MetricsPage {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // Each starts a family, and the calls below add samples to the latest.
  MetricsPage& counter(std::string name, const char* help) {
    return start(std::move(name), help, prometheus::MetricType::Counter);
  }
  MetricsPage& gauge(std::string name, const char* help) {
    return start(std::move(name), help, prometheus::MetricType::Gauge);
  }
  MetricsPage& histogram(std::string name, const char* help) {
    return start(std::move(name), help, prometheus::MetricType::Histogram);
  }

  template <typename Number>
  MetricsPage& is(Number value, Labels labels = {}) {
    prometheus::ClientMetric& sample = families_.back().metric.emplace_back();
    sample.label = std::move(labels);
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
    return *this;
  }
  MetricsPage& where(const char* label, std::string_view text, std::uint64_t value) {
    return is(value, {{label, std::string(text)}});
  }
  MetricsPage& where(const char* label, std::string_view text, const Histogram& latency) {
    auto& sample = where(label, text, 0).families_.back().metric.back().histogram;
    sample.sample_sum = static_cast<double>(latency.total_ns) / 1e9;
    for (std::size_t i = 0; i < latency.buckets.size(); ++i) {
      sample.sample_count += latency.buckets[i];
      sample.bucket.push_back({sample.sample_count, upper_microseconds(i) / 1e6});
    }
    return *this;
  }

  [[nodiscard]] std::string text() const;

 private:
  MetricsPage& start(std::string name, const char* help, prometheus::MetricType type) {
    families_.push_back({std::move(name), help, type, {}});
    return *this;
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_store_metrics(MetricsPage& page, const Readings& readings);

}  // namespace npukit::store::http
