#pragma once

#include "native/names.h"
#include "store/agent/http/metrics.h"

namespace npukit::memcache {

// MemCache calls one medium of one host a segment.
struct HostMedium {
  std::string name;         // It is like "rank-0-dram".
  std::string_view medium;  // It is "DRAM" or "SSD".
  std::uint64_t used_bytes = 0;
  std::uint64_t capacity_bytes = 0;
};

struct Capacity {
  explicit Capacity(const HostList& hosts);
  static Result<Capacity> of(Store& store);

  [[nodiscard]] HostMedium total(std::string_view medium) const;

  std::vector<HostMedium> segments;
  std::uint64_t objects = 0;  // Each replica in memory counts.
  bool is_partial = false;
};

}  // namespace npukit::memcache
