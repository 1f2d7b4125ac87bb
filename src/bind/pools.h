// The three ways of sharing a host's CPUs among all its devices.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topology/host.h"

namespace npukit::bind {

struct Pool {
  std::vector<int> cpus;  // Core after core. Empty if the device gets none.
  std::string reason;
};

using Pools = std::vector<Pool>;  // In the order of Host::devices.

Pools slice_globally(const topology::Host& host);

// Nothing if two devices' CPUs intersect without being identical.
std::optional<Pools> share_by_affinity(const topology::Host& host);

// For the Ascend 950. Its polling threads get what the pools leave of node 0, but for CPU 0.
Pools cut_clusters(const topology::Host& host);
CpuSet uvb_cpus(const topology::Host& host, const Pools& pools);

}  // namespace npukit::bind
