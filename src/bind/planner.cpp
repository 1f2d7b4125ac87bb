#include "bind/planner.h"

#include <algorithm>

#include "base/errors.h"
#include "bind/pools.h"
#include "topology/visible_devices.h"

namespace npukit::bind {
namespace {

using topology::Device;
using topology::Family;
using topology::Host;

constexpr std::size_t kRoles = 5;

bool has_family(const Host& host, Family family) {
  return std::ranges::find(host.devices, family, &Device::family) != host.devices.end();
}

Result<std::size_t> place_of(const Host& host, int id) {
  const auto found = std::ranges::find(host.devices, id, &Device::id);
  if (found != host.devices.end()) return found - host.devices.begin();
  CpuSet ids;
  for (const Device& device : host.devices) ids.insert(device.id);
  return fail(ErrorCode::InvalidArgument,
              "there is no device {} on this host; use a logical id from {}, as `npukit bind "
              "topology` shows them",
              id, format_cpu_list(ids));
}

struct Sharing {
  Mode mode;
  std::string reason;
  Pools pools;
};

Sharing slices(const Host& host, std::string reason) {
  return {Mode::GlobalSlice, std::move(reason), slice_globally(host)};
}

Result<Sharing> share(const Host& host, Mode mode) {
  if (mode == Mode::GlobalSlice) return slices(host, "it was asked for");
  if (mode == Mode::Auto && has_family(host, Family::A3)) return slices(host, "the chips are A3");
  if (const auto& problem = host.affinity_problem) {
    return fail(problem->code, "{} (--mode global_slice needs no topology)", problem->message);
  }
  if (has_family(host, Family::Ascend950)) {
    return Sharing{Mode::TopoAffinity, "Ascend 950 devices get one cluster of cores each",
                   cut_clusters(host)};
  }
  if (std::ranges::all_of(host.devices, &CpuSet::empty, &Device::affinity)) {
    if (mode == Mode::Auto) return slices(host, "the host tells no CPU affinity");
    return fail(
        ErrorCode::Unsupported,
        "this host tells no CPU affinity, which topo_affinity needs; use --mode global_slice");
  }
  auto pools = share_by_affinity(host);
  if (!pools) return slices(host, "the devices' nearby CPUs intersect without being identical");
  return Sharing{Mode::TopoAffinity, "the host tells which CPUs are near each device", *pools};
}

DevicePlan whole_pool(const Host& host, const Device& device, const Pool& pool) {
  return {.device = device.id,
          .main = Cpus(pool.cpus.begin(), pool.cpus.end()),
          .numa_node = host.node_of(pool.cpus.front()).value_or(0),
          .pci_address = device.pci_address,
          .reason = pool.reason};
}

Result<DevicePlan> with_roles(const Host& host, const Device& device, const Pool& pool) {
  const std::vector<int>& cpus = pool.cpus;
  if (cpus.size() < kRoles) {
    return fail(ErrorCode::InvalidArgument,
                "too few CPUs for device {}: it gets {} and needs at least {} ({}); widen the "
                "cpuset, which is {}, or try another --mode",
                device.id, cpus.size(), kRoles, pool.reason, format_cpu_list(host.allowed));
  }
  if (device.pci_problem) return Failure(*device.pci_problem);
  DevicePlan plan = whole_pool(host, device, pool);
  plan.sq_cpu = cpus[0];
  plan.cq_cpu = cpus[1];
  plan.main = Cpus(cpus.begin() + 2, cpus.end() - 2);
  plan.acl_cpu = cpus[cpus.size() - 2];
  plan.release_cpu = cpus.back();
  plan.sq_irq = device.sq_irq;
  plan.cq_irq = device.cq_irq;
  return plan;
}

}  // namespace

Result<std::vector<int>> visible_devices(const Host& host, std::string_view list) {
  NPUKIT_ASSIGN(std::vector<int> ids, topology::parse_visible_devices(list));
  for (const int id : ids) {
    if (const auto place = place_of(host, id); !place) {
      return fail(ErrorCode::InvalidArgument, "{}: {}", topology::kVisibleDevicesVariable,
                  place.error().message);
    }
  }
  if (!ids.empty()) return ids;
  for (const Device& device : host.devices) ids.push_back(device.id);
  return ids;
}

Result<Plan> make_plan(const Host& host, const std::vector<int>& selected, Mode mode) {
  if (host.devices.empty()) return fail(ErrorCode::NotFound, "this host has no device");
  NPUKIT_ASSIGN(const Sharing sharing, share(host, mode));
  Plan plan{.mode = sharing.mode, .reason = sharing.reason, .warnings = host.warnings};
  const bool has_roles = !has_family(host, Family::Ascend950);
  if (!has_roles && plan.mode == Mode::TopoAffinity) plan.uvb_cpus = uvb_cpus(host, sharing.pools);
  if (has_roles && plan.mode == Mode::GlobalSlice &&
      host.allowed.size() < kRoles * host.devices.size()) {
    return fail(
        ErrorCode::InvalidArgument,
        "too few CPUs: {} are allowed ({}), but the host's {} devices need at least {} each; "
        "widen the cpuset, or give the container fewer devices",
        host.allowed.size(), format_cpu_list(host.allowed), host.devices.size(), kRoles);
  }
  for (const int id : selected) {
    NPUKIT_ASSIGN(const std::size_t place, place_of(host, id));
    const Device& device = host.devices[place];
    const Pool& pool = sharing.pools[place];
    if (has_roles) {
      NPUKIT_ASSIGN(plan.devices.emplace_back(), with_roles(host, device, pool));
    } else if (pool.cpus.empty()) {
      plan.skipped.push_back({fmt::format("device {}", id), pool.reason});
    } else {
      plan.devices.push_back(whole_pool(host, device, pool));
    }
  }
  return plan;
}

Status Plan::status() const {
  if (skipped.empty()) return {};
  const std::string others =
      skipped.size() == 1 ? "" : fmt::format(" and {} more", skipped.size() - 1);
  return fail(ErrorCode::Unsupported,
              "{}{} cannot be bound: {}; --mode global_slice (NPUKIT_BIND_MODE) shares the CPUs "
              "without regard to affinity",
              skipped[0].what, others, skipped[0].why);
}

Cpus DevicePlan::irq_cpus() const { return sq_cpu && cq_cpu ? Cpus{*sq_cpu, *cq_cpu} : Cpus{}; }

Cpus DevicePlan::pool() const {
  Cpus all = main;
  for (const auto cpu : {sq_cpu, cq_cpu, acl_cpu, release_cpu}) {
    if (cpu) all.insert(*cpu);
  }
  return all;
}

}  // namespace npukit::bind
