#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/size.h"
#include "support/results.h"
#include "topology/cpus.h"
#include "topology/memory.h"
#include "topology/numa.h"

namespace npukit::test {
namespace {

// A folder that stands in for a host's /proc and /sys.
class Host : public testing::Test {
 protected:
  void SetUp() override { write("/proc/meminfo", "MemTotal: 9 kB\nMemAvailable:    8388608 kB\n"); }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& content) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << content;
  }

  const std::string root = testing::TempDir() + "npukit-host-" + std::to_string(getpid());
};

TEST_F(Host, WithoutACgroupTheHostIsTheLimit) {
  EXPECT_EQ(topology::available_memory(root).bytes, 8 * kGiB);
  EXPECT_TRUE(succeeded(topology::require_memory(7 * kGiB, root)));
  EXPECT_TRUE(failed_with(topology::require_memory(8 * kGiB, root), ErrorCode::OutOfMemory,
                          "the host leaves 8 GiB"));
}

TEST_F(Host, AnEnclosingV2CgroupLimitsAndItsCacheCountsAsRoom) {
  write("/proc/self/cgroup", "0::/pod/worker\n");
  write("/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  write("/sys/fs/cgroup/pod/worker/memory.max", "max\n");
  write("/sys/fs/cgroup/pod/memory.max", std::to_string(2 * kGiB));
  write("/sys/fs/cgroup/pod/memory.current", std::to_string(kGiB + 300));
  write("/sys/fs/cgroup/pod/memory.stat", "shmem 999\ninactive_file 100\nactive_file 200\n");
  EXPECT_EQ(topology::available_memory(root).bytes, kGiB);
  EXPECT_TRUE(failed_with(topology::require_memory(kGiB, root), ErrorCode::OutOfMemory,
                          "the cgroup's limit of 2 GiB"));
}

TEST_F(Host, AContainerSeesOnlyItsOwnV1Cgroup) {
  write("/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n");
  write("/proc/self/mountinfo",
        "39 36 0:35 /other /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        "40 36 0:36 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", std::to_string(3 * kGiB));
  write("/sys/fs/cgroup/memory/memory.usage_in_bytes", std::to_string(kGiB));
  EXPECT_EQ(topology::available_memory(root).bytes, 2 * kGiB);
}

TEST_F(Host, ACgroupWithoutACpusetHasItsAncestors) {
  write("/proc/42/cgroup", "0::/pod/worker\n");
  write("/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  write("/sys/fs/cgroup/cpuset.cpus.effective", "0-7\n");
  write("/sys/fs/cgroup/pod/cpuset.cpus.effective", "2-3\n");
  EXPECT_EQ(topology::cpuset_of("42", root), (CpuSet{2, 3}));
}

TEST_F(Host, HugePagesCountOnlyIfSomeAreFree) {
  write("/proc/meminfo", "HugePages_Free: 0\nHugepagesize: 524288 kB\n");
  EXPECT_EQ(topology::reserved_huge_page_size(root), 0);
  write("/proc/meminfo", "HugePages_Free: 3\nHugepagesize: 524288 kB\n");
  EXPECT_EQ(topology::reserved_huge_page_size(root), 512 * kMiB);
}

TEST_F(Host, MemoryNodesAreThoseAllowedThatHaveMemory) {
  EXPECT_EQ(topology::memory_nodes(root), std::vector{0});
  write("/sys/devices/system/node/has_memory", "0,2,4,6\n");
  write("/proc/self/status", "Mems_allowed:\t3e\nMems_allowed_list:\t1-5\n");
  EXPECT_EQ(topology::memory_nodes(root), (std::vector{2, 4}));
}

TEST_F(Host, ADeviceHasANodeOnlyIfTheFirmwareTells) {
  write("/sys/bus/pci/devices/0000:c1:00.0/numa_node", "6\n");
  write("/sys/bus/pci/devices/0000:01:00.0/numa_node", "-1\n");
  write("/sys/devices/system/node/node6/cpulist", "144-145\n");
  EXPECT_EQ(topology::node_of_pci_device("0000:C1:00.0", root), 6);
  EXPECT_EQ(topology::node_of_pci_device("0000:01:00.0", root), std::nullopt);
  EXPECT_EQ(topology::cpus_of_node(6, root), (CpuSet{144, 145}));
}

}  // namespace
}  // namespace npukit::test
