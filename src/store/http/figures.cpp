#include "store/http/figures.h"

#include "base/errors.h"
#include "store/access.h"

namespace npukit::store::http {
namespace {

Result<std::vector<HostInfo>> this_host_alone(Store& store, const AgentStatus& agent) {
  NPUKIT_ASSIGN(const PoolStats pool, store.stats());
  return std::vector{HostInfo{.rank = agent.rank,
                              .objects = pool.objects,
                              .used_bytes = pool.used_bytes,
                              .capacity_bytes = pool.capacity_bytes,
                              .disk_used_bytes = agent.stats.disk_used_bytes,
                              .disk_capacity_bytes = agent.stats.disk_capacity_bytes}};
}

}  // namespace

Result<Capacity> Capacity::of(Store& store) {
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  return of(store, agent);
}

Result<Capacity> Capacity::of(Store& store, const AgentStatus& agent) {
  Capacity capacity;
  // A scrape must not wait for a directory that is known to be down.
  Result<std::vector<HostInfo>> hosts = Failure(Error{});
  if (agent.directory != DirectoryState::Down) hosts = store.hosts();
  capacity.is_partial = !hosts;
  if (!hosts) hosts = this_host_alone(store, agent);
  NPUKIT_TRY(hosts);
  for (const HostInfo& host : *hosts) {
    capacity.objects += host.objects;
    capacity.unreachable_hosts += host.reachable ? 0 : 1;
    if (host.capacity_bytes != 0) {
      capacity.segments.push_back(
          {fmt::format("rank-{}-dram", host.rank), "DRAM", host.used_bytes, host.capacity_bytes});
    }
    if (host.disk_capacity_bytes != 0) {
      capacity.segments.push_back({fmt::format("rank-{}-ssd", host.rank), "SSD",
                                   host.disk_used_bytes, host.disk_capacity_bytes});
    }
  }
  return capacity;
}

Segment Capacity::total(std::string_view medium) const {
  Segment sum{.medium = medium};
  for (const Segment& segment : segments) {
    if (segment.medium != medium) continue;
    sum.used_bytes += segment.used_bytes;
    sum.capacity_bytes += segment.capacity_bytes;
  }
  return sum;
}

Result<Figures> Figures::of(Store& store) {
  Figures figures{.pool_name = store.pool_name()};
  NPUKIT_ASSIGN(figures.agent, store.agent_status());
  NPUKIT_ASSIGN(figures.cluster, Capacity::of(store, figures.agent));
  NPUKIT_ASSIGN(figures.pool, store.stats());
  NPUKIT_ASSIGN(figures.traffic, store.traffic());
  const Meter* const meter = Access::meter(store);
  for (std::size_t i = 0; meter != nullptr && i < figures.calls.size(); ++i) {
    const auto total = [&](Outcome outcome) { return meter->total(static_cast<Call>(i), outcome); };
    figures.calls[i] = {total(Outcome::Success), total(Outcome::NotFound), total(Outcome::Failure)};
  }
  return figures;
}

}  // namespace npukit::store::http
