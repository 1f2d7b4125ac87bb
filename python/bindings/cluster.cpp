// The calls of npukit.Store that concern its agent, its disk and its cluster. Their records are the
// dataclasses of npukit.records.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "batch.h"
#include "keys.h"
#include "paths.h"
#include "store/access.h"
#include "store/cache/looking_up.h"
#include "store_handle.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

using Text = const std::optional<std::string>&;

void serve(const StoreHandle& self, Text cluster, const std::string& listen, Text advertise,
           Text name, Text secret, nb::handle secret_file, nb::handle tls, bool insecure, bool ucx,
           unsigned streams, double lookup_timeout, nb::handle disk, nb::handle disk_size,
           bool standby, Text cluster_name, unsigned hot_reads, nb::handle warm_up,
           nb::handle cluster_tls) {
  const AgentOptions options{.cluster = cluster.value_or(""),
                             .listen = listen,
                             .advertise = advertise.value_or(""),
                             .name = name.value_or(""),
                             .secret = secret.value_or(""),
                             .secret_file = path_from(secret_file),
                             .tls = tls_from(tls),
                             .insecure = insecure,
                             .ucx = ucx,
                             .streams = streams,
                             .lookup_timeout = duration_from(lookup_timeout),
                             .disk = path_from(disk),
                             .disk_size = disk_size.is_none() ? 0 : size_from(disk_size),
                             .standby = standby,
                             .cluster_name = cluster_name.value_or(""),
                             .hot_reads = hot_reads,
                             .warm_up = warm_up.is_none() ? 0 : size_from(warm_up),
                             .cluster_tls = tls_from(cluster_tls)};
  unwrap(self.call([&](Store& store) { return store.serve(options); }));
}

nb::object agent_status(const StoreHandle& self) {
  const AgentStatus status = unwrap(self.call(std::mem_fn(&Store::agent_status)));
  const AgentStats& stats = status.stats;
  return record("AgentStatus")(
      status.running, to_string(status.directory), key_to_str(status.directory_url),
      key_to_str(status.problem), key_to_str(status.name), key_to_str(status.address), status.rank,
      key_to_str(status.cluster_name),
      record("AgentStats")(
          stats.peers, stats.connections, stats.refused_connections, stats.sent_bytes,
          stats.received_bytes, stats.listed_keys, stats.pending_listings, stats.republications,
          stats.disk_objects, stats.disk_used_bytes, stats.disk_capacity_bytes, stats.disk_queued,
          stats.disk_writes, stats.disk_written_bytes, stats.disk_reads, stats.disk_read_bytes,
          stats.disk_missed, stats.disk_damaged, stats.disk_write_errors, stats.disk_losses,
          to_string(stats.disk_state)));
}

nb::list hosts(const StoreHandle& self) {
  return to_list(unwrap(self.call(std::mem_fn(&Store::hosts))), [](const HostInfo& host) {
    return record("HostInfo")(host.rank, key_to_str(host.name), key_to_str(host.address),
                              host.local, host.reachable, host.objects, host.used_bytes,
                              host.capacity_bytes, host.disk_objects, host.disk_used_bytes,
                              host.disk_capacity_bytes);
  });
}

nb::object traffic(const StoreHandle& self) {
  const Traffic sum = unwrap(self.call(std::mem_fn(&Store::traffic)));
  const auto flow = [](Traffic::Flow counted) {
    return record("Flow")(counted.values, counted.bytes);
  };
  return record("Traffic")(flow(sum.memory_hits), flow(sum.disk_hits), flow(sum.remote_hits),
                           flow(sum.puts), sum.misses, sum.directory_timeouts);
}

nb::list replicas(const StoreHandle& self, nb::handle key_list) {
  const Keys keys(key_list);
  const PythonFunction replica = record("Replica");
  return to_list(unwrap(self.call([&](Store& store) { return store.replicas(keys); })),
                 [&](const std::vector<Replica>& copies) {
                   return to_list(copies, [&](const Replica& copy) {
                     return replica(copy.rank, copy.tier == Tier::Disk ? "disk" : "memory",
                                    copy.size);
                   });
                 });
}

nb::list tiers(const StoreHandle& self, nb::handle key_list) {
  const Keys keys(key_list);
  std::uint32_t own_rank = 0;
  const auto found = unwrap(self.call([&](Store& store) {
    return store::Access::cache(store).transform([&](store::Cache* cache) {
      own_rank = cache->pool.rank();
      return list_replicas(*cache, keys, store::Copies::Nearest, store::TimeoutKind::Transfer);
    });
  }));
  const nb::str memory("memory");
  const nb::str disk("disk");
  nb::str remote("remote");
  return to_list(found, [&](const std::vector<Replica>& copies) -> nb::object {
    if (copies.empty()) return nb::none();
    if (copies.front().rank != own_rank) return remote;
    return copies.front().tier == Tier::Disk ? disk : memory;
  });
}

template <auto kMove>
nb::list move(const StoreHandle& self, nb::handle key_list) {
  const Keys keys(key_list);
  return batch_results(self.call([&](Store& store) { return (store.*kMove)(keys); }), hit);
}

}  // namespace

void bind_cluster(nb::class_<StoreHandle>& type) {
  const AgentOptions defaults;
  const auto none = nb::none();
  type.def("serve", serve, nb::kw_only(), "cluster"_a = none, "listen"_a = defaults.listen,
           "advertise"_a = none, "name"_a = none, "secret"_a = none, "secret_file"_a = none,
           "tls"_a = none, "insecure"_a = false, "ucx"_a = false, "streams"_a = defaults.streams,
           "lookup_timeout"_a = std::chrono::duration<double>(defaults.lookup_timeout).count(),
           "disk"_a = none, "disk_size"_a = none, "standby"_a = false, "cluster_name"_a = none,
           "hot_reads"_a = defaults.hot_reads, "warm_up"_a = none, "cluster_tls"_a = none,
           "Makes this client the pool's agent, in the background, until it is closed.")
      .def("agent_status", agent_status)
      .def("hosts", hosts, "The cluster's live hosts by rank, or this one alone.")
      .def("traffic", traffic, "What the pool's clients have read and written, by tier.")
      .def("replicas", replicas, "keys"_a, "Every copy of each key, the nearest first.")
      .def("tiers", tiers, "keys"_a,
           "Where each key's nearest copy is, or None. It is not counted as a look-up.")
      .def("prefetch", move<&Store::prefetch>, "keys"_a,
           "Brings values from disk into memory. False for a miss.")
      .def("evict", move<&Store::evict>, "keys"_a,
           "Moves values from memory to disk. False for a miss.");
}

}  // namespace npukit::python
