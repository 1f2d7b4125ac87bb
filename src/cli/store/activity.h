// A pool's counters, turned into rates.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "npukit/cluster.h"
#include "npukit/store.h"

namespace npukit::cli {

struct Sample {
  std::string pool_name;
  std::chrono::steady_clock::time_point time;
  PoolStats pool;
  Traffic traffic;
  AgentStatus agent;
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

  double seconds = 0;
  std::optional<double> hit_rate;
  std::vector<Flow> flows;
  std::vector<Latency> latencies;
};

Result<Sample> take_sample(Store& store);
Activity activity_between(const Sample& before, const Sample& now);

}  // namespace npukit::cli
