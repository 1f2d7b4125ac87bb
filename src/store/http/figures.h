// All that the routes report about a store, read at one moment.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/store.h"
#include "store/meter.h"

namespace npukit::store::http {

// MemCache's name for one medium of one host.
struct Segment {
  std::string name;         // "rank-0-dram"
  std::string_view medium;  // "DRAM" or "SSD"
  std::uint64_t used_bytes = 0;
  std::uint64_t capacity_bytes = 0;
};

struct Capacity {
  // This host's alone while the directory is down.
  static Result<Capacity> of(Store& store);
  static Result<Capacity> of(Store& store, const AgentStatus& agent);

  [[nodiscard]] Segment total(std::string_view medium) const;

  std::vector<Segment> segments;
  std::uint64_t objects = 0;  // In memory. Each replica counts.
  std::uint64_t unreachable_hosts = 0;
  bool is_partial = false;
};

struct CallCounts {
  std::uint64_t successes = 0;
  std::uint64_t not_found = 0;
  std::uint64_t failures = 0;

  [[nodiscard]] std::uint64_t requests() const { return successes + not_found + failures; }
};

struct Figures {
  static Result<Figures> of(Store& store);

  std::string pool_name;
  PoolStats pool;
  AgentStatus agent;
  Traffic traffic;
  Capacity cluster;
  std::array<CallCounts, kCallNames.size()> calls;
};

}  // namespace npukit::store::http
