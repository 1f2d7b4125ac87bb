#include "bind/pools.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace npukit::bind {
namespace {

using topology::Host;

// Ascending places in Host::cores. Working in cores keeps every core whole.
using Cores = std::vector<std::size_t>;

constexpr std::size_t kCoresPerCluster = 8;

Cores cores_within(const Host& host, const CpuSet& cpus) {
  Cores cores;
  for (std::size_t i = 0; i < host.cores.size(); ++i) {
    if (std::ranges::any_of(host.cores[i], [&](int cpu) { return cpus.contains(cpu); })) {
      cores.push_back(i);
    }
  }
  return cores;
}

std::vector<int> cpus_of(const Host& host, std::span<const std::size_t> cores) {
  std::vector<int> cpus;
  for (const std::size_t core : cores) {
    cpus.insert(cpus.end(), host.cores[core].begin(), host.cores[core].end());
  }
  return cpus;
}

std::string list_of(const Host& host, const Cores& cores) {
  const std::vector<int> cpus = cpus_of(host, cores);
  return format_cpu_list(CpuSet(cpus.begin(), cpus.end()));
}

CpuSet nodes_of(const Host& host, const Cores& cores) {
  CpuSet nodes;
  for (const std::size_t core : cores) nodes.insert(host.node_of(host.cores[core][0]).value_or(0));
  return nodes;
}

// The next higher id that has CPUs, wrapping round.
std::optional<int> next_node(const Host& host, int node) {
  std::optional<int> lowest;
  for (const auto& [id, cpus] : host.nodes) {
    if (cpus.empty()) continue;
    if (id > node) return id;
    if (!lowest) lowest = id;
  }
  return lowest;
}

std::string ids_of(const Host& host, const std::vector<std::size_t>& members) {
  CpuSet ids;
  for (const std::size_t member : members) ids.insert(host.devices[member].id);
  return format_cpu_list(ids);
}

std::string why_no_base(const topology::Device& device) {
  if (device.affinity.empty()) return "neither DCMI nor npu-smi tells which CPUs are near it";
  return fmt::format("none of the CPUs near it ({}) is allowed", format_cpu_list(device.affinity));
}

// Adds the next node's cores to a base inside one node, and says what it did.
std::string extend(const Host& host, const CpuSet& home_nodes, Cores& base) {
  const CpuSet nodes = nodes_of(host, base);
  const auto next = nodes.size() == 1 ? next_node(host, *nodes.begin()) : std::nullopt;
  if (!next || nodes.contains(*next)) return {};
  if (home_nodes.contains(*next)) return fmt::format("; node {} is another device's home", *next);
  const Cores more = cores_within(host, host.nodes.at(*next));
  if (more.empty()) return fmt::format("; node {} has no allowed CPU", *next);
  base.insert(base.end(), more.begin(), more.end());
  std::sort(base.begin(), base.end());
  base.erase(std::unique(base.begin(), base.end()), base.end());
  return fmt::format("; gains node {} ({})", *next, list_of(host, more));
}

}  // namespace

Pools slice_globally(const Host& host) {
  const Cores cores = cores_within(host, host.allowed);
  const std::size_t count = host.devices.size();
  const std::string allowed = format_cpu_list(host.allowed);
  Pools pools;
  std::span<const std::size_t> rest = cores;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t share = cores.size() / count + (i < cores.size() % count ? 1 : 0);
    pools.push_back({cpus_of(host, rest.first(share)),
                     fmt::format("slice {} of {}: {} of the {} allowed cores (CPUs {})", i + 1,
                                 count, share, cores.size(), allowed)});
    rest = rest.subspan(share);
  }
  return pools;
}

std::optional<Pools> share_by_affinity(const Host& host) {
  Pools pools(host.devices.size());
  std::vector<Cores> bases;
  CpuSet home_nodes;
  for (const topology::Device& device : host.devices) {
    home_nodes.merge(nodes_of(host, bases.emplace_back(cores_within(host, device.affinity))));
  }
  std::map<Cores, std::vector<std::size_t>> sharers;
  for (std::size_t i = 0; i < bases.size(); ++i) {
    if (bases[i].empty()) {
      pools[i].reason = why_no_base(host.devices[i]);
      continue;
    }
    pools[i].reason = "near allowed CPUs " + list_of(host, bases[i]);
    pools[i].reason += extend(host, home_nodes, bases[i]);
    sharers[bases[i]].push_back(i);
  }
  std::vector<bool> taken(host.cores.size());
  for (const auto& [cores, members] : sharers) {
    for (const std::size_t core : cores) {
      if (taken[core]) return std::nullopt;
      taken[core] = true;
    }
    const std::size_t share = cores.size() / members.size();
    for (std::size_t place = 0; place < members.size(); ++place) {
      const auto rest = std::span(cores).subspan(place * share);
      Pool& pool = pools[members[place]];
      pool.cpus = cpus_of(host, place + 1 == members.size() ? rest : rest.first(share));
      pool.reason += members.size() == 1
                         ? "; shares with no other device"
                         : fmt::format("; share {} of {} among devices {}", place + 1,
                                       members.size(), ids_of(host, members));
    }
  }
  return pools;
}

CpuSet uvb_cpus(const Host& host, const Pools& pools) {
  const auto first = host.nodes.find(0);
  if (first == host.nodes.end()) return {};
  CpuSet taken{0};
  for (const Pool& pool : pools) taken.insert(pool.cpus.begin(), pool.cpus.end());
  return difference(intersection(first->second, host.allowed), taken);
}

Pools cut_clusters(const Host& host) {
  Pools pools(host.devices.size());
  std::map<int, std::vector<std::size_t>> by_node;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    const CpuSet nodes = nodes_of(host, cores_within(host, host.devices[i].affinity));
    if (nodes.size() == 1) by_node[*nodes.begin()].push_back(i);
    pools[i].reason =
        nodes.empty() ? why_no_base(host.devices[i]) : "the CPUs near it span several nodes";
  }
  const std::size_t cluster_size = kCoresPerCluster * host.threads_per_core;
  for (const auto& [node, members] : by_node) {
    std::vector<std::vector<int>> clusters(1);
    const auto listed = host.nodes.find(node);
    for (const std::size_t core :
         cores_within(host, listed == host.nodes.end() ? CpuSet{} : listed->second)) {
      clusters.back().insert(clusters.back().end(), host.cores[core].begin(),
                             host.cores[core].end());
      if (clusters.back().size() >= cluster_size) clusters.emplace_back();
    }
    clusters.pop_back();  // The incomplete one.
    // Node 0's first cluster is left to CPU 0's housekeeping and the polling threads.
    if (node == 0 && !clusters.empty()) clusters.erase(clusters.begin());
    for (std::size_t place = 0; place < members.size(); ++place) {
      pools[members[place]] =
          clusters.size() >= members.size()
              ? Pool{clusters[place],
                     fmt::format("cluster {} of {} on node {}", place + 1, clusters.size(), node)}
              : Pool{{},
                     fmt::format("node {} has {} clusters of {} free CPUs, too few for devices {}",
                                 node, clusters.size(), cluster_size, ids_of(host, members))};
    }
  }
  return pools;
}

}  // namespace npukit::bind
