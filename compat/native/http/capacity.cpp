#include "native/http/capacity.h"

#include "base/errors.h"

namespace npukit::memcache {

Capacity::Capacity(const HostList& hosts) : is_partial(hosts.is_partial) {
  for (const HostInfo& host : hosts.all) {
    objects += host.objects;
    if (host.capacity_bytes != 0) {
      segments.push_back(
          {fmt::format("rank-{}-dram", host.rank), "DRAM", host.used_bytes, host.capacity_bytes});
    }
    if (host.disk_capacity_bytes != 0) {
      segments.push_back({fmt::format("rank-{}-ssd", host.rank), "SSD", host.disk_used_bytes,
                          host.disk_capacity_bytes});
    }
  }
}

Result<Capacity> Capacity::of(Store& store) {
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  NPUKIT_ASSIGN(const HostList hosts, HostList::of(store, agent));
  return Capacity(hosts);
}

HostMedium Capacity::total(std::string_view medium) const {
  HostMedium sum{.medium = medium};
  for (const HostMedium& segment : segments) {
    if (segment.medium != medium) continue;
    sum.used_bytes += segment.used_bytes;
    sum.capacity_bytes += segment.capacity_bytes;
  }
  return sum;
}

}  // namespace npukit::memcache
