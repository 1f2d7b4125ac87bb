// A pool's counters, turned into rates.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "cli/store/namespace_report.h"
#include "npukit/cluster.h"
#include "npukit/store.h"

namespace npukit::cli {

struct Sample {
  std::string pool_name;
  std::chrono::steady_clock::time_point time;
  PoolStats pool;
  Traffic traffic;
  AgentStatus agent;
  bool is_whole_pool = true;
  std::vector<NamespaceStats> namespaces;
  std::vector<HostInfo> hosts;  // Empty unless the directory is up.
};

// What happened between two samples, per second.
struct Activity {
  struct Flow {
    const char* name;
    const char* label;
    std::optional<double> values;
    std::optional<double> bytes;
  };
  struct Latency {
    const char* name;
    double calls = 0;
    double mean_us = 0;
    double p99_us = 0;  // The upper bound of its bucket.
  };
  struct Namespace {
    NamespaceStats stats;
    HitRate hit_rate;
    double lookups = 0;
    double evictions = 0;
  };

  double seconds = 0;
  HitRate hit_rate;
  HitRate total_hit_rate;  // It covers all the time before too.
  std::vector<Namespace> namespaces;
  std::vector<Flow> flows;
  std::vector<Latency> latencies;
};

Result<Sample> take_sample(Store& store, const NamespaceName& named);
Activity activity_between(const Sample& before, const Sample& now);

}  // namespace npukit::cli
