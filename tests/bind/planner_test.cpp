#include "bind/planner.h"

#include <algorithm>
#include <random>

#include "support/results.h"

namespace npukit::bind {
namespace {

using test::failed_with;
using test::must;
using topology::Family;
using topology::Host;

CpuSet cpus(std::string_view list) { return must(parse_cpu_list(list)); }

// A host without SMT, whose nodes are numbered from 0.
Host host_of(std::initializer_list<const char*> nodes,
             std::initializer_list<const char*> affinities, Family family = Family::A2) {
  Host host;
  for (const char* node : nodes) {
    host.nodes.emplace(static_cast<int>(host.nodes.size()), cpus(node));
    host.allowed.merge(cpus(node));
  }
  for (const int cpu : host.allowed) host.cores.push_back({cpu});
  for (const char* affinity : affinities) {
    host.devices.push_back({.id = static_cast<int>(host.devices.size()),
                            .family = family,
                            .affinity = cpus(affinity)});
  }
  return host;
}

std::string pools_of(const Plan& plan) {
  std::string text;
  for (const DevicePlan& device : plan.devices) text += format_cpu_list(device.pool()) + ";";
  return text;
}

Plan plan_all(const Host& host) {
  return must(make_plan(host, must(visible_devices(host, "")), Mode::Auto));
}

TEST(Planner, TheLastDeviceTakesTheRemainderOfASharedPool) {
  EXPECT_EQ(pools_of(plan_all(host_of({"0-16"}, {"0-16", "0-16", "0-16"}))), "0-4;5-9;10-16;");
}

TEST(Planner, TheFirstDevicesTakeTheRemainderOfTheSlices) {
  EXPECT_EQ(pools_of(plan_all(host_of({"0-16"}, {"", "", ""}))), "0-5;6-11;12-16;");
}

TEST(Planner, APoolGainsTheNextNodeWithCpusUnlessThatIsAHome) {
  const Plan plan = plan_all(host_of({"0-5", "6-11", "12-17", ""}, {"6-11", "12-17"}));
  EXPECT_EQ(pools_of(plan), "6-11;0-5,12-17;");
  EXPECT_EQ(plan.devices[1].numa_node, 0);
}

TEST(Planner, PoolsThatIntersectFallBackToSlices) {
  const Plan plan = plan_all(host_of({"0-7", "8-15"}, {"0-15", "8-15"}));
  EXPECT_EQ(plan.mode, Mode::GlobalSlice);
  EXPECT_EQ(pools_of(plan), "0-7;8-15;");
}

TEST(Planner, TooFewCpusRefuseEverySliceButOnlyTheStarvedShare) {
  const Host host = host_of({"0-8"}, {"0-8", "0-8"});
  EXPECT_EQ(pools_of(must(make_plan(host, {1}, Mode::Auto))), "4-8;");
  EXPECT_TRUE(
      failed_with(make_plan(host, {0}, Mode::Auto), ErrorCode::InvalidArgument, "device 0"));
  EXPECT_TRUE(
      failed_with(make_plan(host, {0}, Mode::GlobalSlice), ErrorCode::InvalidArgument, "too few"));
}

TEST(Planner, A950GetsOneClusterAndThePollersGetTheRestOfNode0) {
  const Plan plan = plan_all(
      host_of({"0-23", "24-47", "48-55"}, {"24-47", "0-23", "24-47", ""}, Family::Ascend950));
  EXPECT_EQ(pools_of(plan), "24-31;8-15;32-39;");
  EXPECT_EQ(plan.devices[0].main, cpus("24-31"));
  EXPECT_EQ(plan.uvb_cpus, cpus("1-7,16-23"));
  ASSERT_EQ(plan.skipped.size(), 1);
  EXPECT_EQ(plan.skipped[0].what, "device 3");
  EXPECT_FALSE(plan.status());
}

TEST(Planner, A950NeverTakesTheFirstClusterOfNode0) {
  const Plan plan = plan_all(host_of({"0-15"}, {"0-15", "0-15"}, Family::Ascend950));
  EXPECT_EQ(plan.skipped.size(), 2);
  EXPECT_EQ(plan.uvb_cpus, cpus("1-15"));
}

TEST(Planner, A950ClusterIsEightWholeCores) {
  Host host = host_of({"", "0-39"}, {"0-39", "0-39"}, Family::Ascend950);
  host.threads_per_core = 2;
  host.cores.clear();
  for (int cpu = 0; cpu < 20; ++cpu) host.cores.push_back({cpu, cpu + 20});
  EXPECT_EQ(pools_of(plan_all(host)), "0-7,20-27;8-15,28-35;");
}

// Sparse node ids, nodes without CPUs, both numberings of SMT, holes in the cpuset, odd affinities.
Host random_host(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const int node_count = 1 + below(6);
  const int node_cores = 4 + below(20);
  const int core_count = node_count * node_cores;
  const bool adjacent_siblings = below(2) == 0;
  const int percent_allowed = below(2) == 0 ? 100 : 30 + below(70);
  Host host{.threads_per_core = 1 << below(3)};
  std::vector<int> node_ids;
  for (int core = 0, id = -1; core < core_count; ++core) {
    if (core % node_cores == 0) {
      if (below(4) == 0) host.nodes[++id] = {};
      node_ids.push_back(id += 1 + below(2));
    }
    std::vector<int> allowed;
    for (int thread = 0; thread < host.threads_per_core; ++thread) {
      const int cpu =
          adjacent_siblings ? core * host.threads_per_core + thread : thread * core_count + core;
      host.nodes[id].insert(cpu);
      if (below(100) < percent_allowed) allowed.push_back(cpu);
    }
    host.allowed.insert(allowed.begin(), allowed.end());
    if (!allowed.empty()) host.cores.push_back(allowed);
  }
  std::sort(host.cores.begin(), host.cores.end());
  const Family family =
      std::array{Family::A2, Family::Ascend310P, Family::A3, Family::Ascend950}[below(4)];
  for (int id = 0, count = 1 + below(8); id < count; ++id) {
    CpuSet affinity = host.nodes[node_ids[below(node_count)]];
    if (below(12) == 0) affinity.merge(CpuSet(host.nodes[node_ids[below(node_count)]]));
    if (below(12) == 0) affinity.erase(affinity.begin());
    if (below(20) == 0) affinity.clear();
    host.devices.push_back({.id = id, .family = family, .affinity = affinity});
  }
  return host;
}

void expect_sound(const Host& host, const DevicePlan& plan, CpuSet& taken) {
  const CpuSet pool = plan.pool();
  EXPECT_EQ(intersection(pool, taken), CpuSet{});
  taken.insert(pool.begin(), pool.end());
  EXPECT_EQ(difference(pool, host.allowed), CpuSet{});
  EXPECT_FALSE(plan.main.empty());
  EXPECT_EQ(pool.size(), plan.main.size() + (plan.acl_cpu ? 4 : 0));
  for (const std::vector<int>& core : host.cores) {
    const auto owned = std::ranges::count_if(core, [&](int cpu) { return pool.contains(cpu); });
    EXPECT_TRUE(owned == 0 || owned == std::ssize(core));
  }
}

TEST(PlannerProperties, DevicesPlannedAloneNeverCollideAndMatchTheJointPlan) {
  std::size_t planned = 0;
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Host host = random_host(seed);
    const Mode mode = std::array{Mode::Auto, Mode::TopoAffinity, Mode::GlobalSlice}[seed % 3];
    CpuSet taken;
    std::vector<int> ids;
    std::vector<DevicePlan> alone;
    for (const topology::Device& device : host.devices) {
      const auto plan = make_plan(host, {device.id}, mode);
      if (!plan || plan->devices.empty()) continue;
      expect_sound(host, plan->devices[0], taken);
      EXPECT_EQ(intersection(plan->uvb_cpus, taken), CpuSet{});
      ids.push_back(device.id);
      alone.push_back(plan->devices[0]);
    }
    planned += ids.size();
    EXPECT_TRUE(ids.empty() || must(make_plan(host, ids, mode)).devices == alone);
  }
  EXPECT_GT(planned, 3000);  // Most hosts must get a plan, or the test shows nothing.
}

}  // namespace
}  // namespace npukit::bind
