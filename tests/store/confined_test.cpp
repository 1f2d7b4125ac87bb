#include <fcntl.h>
#include <linux/filter.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <fstream>

#include "base/file.h"
#include "store/fixture.h"
#include "store/tiers/pool/memory/segment.h"
#include "topology/memory.h"

namespace npukit::test {
namespace {

// Hosts that are smaller, older or more confined than this one.
class Confined : public PoolTest {
 protected:
  void expect_a_working_pool(std::uint64_t size) const {
    Store writer = open({.size = size});
    Store reader = open();
    const Names keys = names("key", 20000);
    must(put_all(writer, keys, 64));
    must(put(writer, "large", 3 * kMiB));
    EXPECT_EQ(count_stored(reader, keys), keys.size());
    EXPECT_TRUE(holds(reader, "large", 3 * kMiB));
    EXPECT_EQ(must(reader.stats()).capacity_bytes, size);
  }

  // Makes a system call fail if one of its arguments, masked, is at least `least`.
  static void forbid(std::uint32_t call, std::uint32_t argument, std::uint32_t mask,
                     std::uint32_t least, std::uint32_t error) {
    const auto place = static_cast<std::uint32_t>(offsetof(seccomp_data, args) + 8 * argument);
    std::array<sock_filter, 7> steps = {
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
         BPF_STMT(BPF_LD | BPF_W | BPF_ABS, place), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
         BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, least, 0, 1),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
    const sock_fprog program{steps.size(), steps.data()};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
      _exit(Child::kSkipped);
    }
  }

  static void mount_privately(const char* source, const char* target, const char* type,
                              unsigned long flags, const char* options) {
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount(source, target, type, flags, options) != 0) {
      _exit(Child::kSkipped);
    }
  }

  static std::uint64_t resident_shared_bytes() {
    const std::string status = must(read_file("/proc/self/status"));
    return std::stoull(status.substr(status.find("RssShmem:") + 9)) * kKiB;
  }
};

TEST_F(Confined, Linux419StillCommitsAndMapsAhead) {
  if (topology::reserved_huge_page_size() != 0) GTEST_SKIP() << "those pages are counted elsewhere";
  RUN_IN_CHILD({
    forbid(SYS_madvise, 2, UINT32_MAX, 20, EINVAL);  // Every advice added after 4.19.
    {
      const Store store = open({.size = 16 * kMiB});
      EXPECT_TRUE(eventually([] { return resident_shared_bytes() >= 16 * kMiB; }));
    }
    expect_a_working_pool(16 * kMiB);
  });
}

TEST_F(Confined, ASandboxWithoutMbindOrUnnamedFiles) {
  RUN_IN_CHILD({
    forbid(SYS_mbind, 0, 0, 0, EPERM);
    forbid(SYS_openat, 2, O_TMPFILE & ~O_DIRECTORY, 1, EOPNOTSUPP);
    expect_a_working_pool(16 * kMiB);
  });
  EXPECT_TRUE(left_nothing());
}

TEST_F(Confined, DevShmNeedsRoomForOnePage) {
  RUN_IN_CHILD({
    mount_privately("tmpfs", "/dev/shm", "tmpfs", 0, "size=64k");
    expect_a_working_pool(32 * kMiB);
    std::ofstream("/dev/shm/filler") << std::string(kMiB, 'x');
    EXPECT_TRUE(failed_with(try_open({}), ErrorCode::System, "No space left"));
  });
}

TEST_F(Confined, APoolLargerThanFreeMemoryIsRefused) {
  const std::uint64_t size = topology::available_memory().bytes + 64 * kGiB;
  EXPECT_TRUE(failed_with(create_pool(pool, size), ErrorCode::OutOfMemory, "not enough free"));
  EXPECT_TRUE(failed_with(try_open({.lend = size, .keep = true}), ErrorCode::OutOfMemory, pool));
  EXPECT_TRUE(left_nothing());
}

TEST_F(Confined, WhenMemoryRunsOutTheIndexStopsGrowing) {
  const std::string meminfo = testing::TempDir() + pool;
  std::ofstream(meminfo) << "MemAvailable: 1024 kB\n";
  Store store = open({.lend = 16 * kMiB});
  must(put(store, "first", 8));
  const int status = Child([&] {
                       mount_privately(meminfo.c_str(), "/proc/meminfo", nullptr, MS_BIND, nullptr);
                       must(put_all(store, names("key", 100000), 8));
                     }).wait();
  unlink(meminfo.c_str());
  if (status == Child::kSkipped) GTEST_SKIP() << "this needs a mount namespace";
  ASSERT_EQ(status, 0);
  EXPECT_GT(must(store.stats()).evictions, 0);
  EXPECT_TRUE(holds(store, "key0", 8));
}

TEST_F(Confined, ReservedHugePagesAreUsedIfThereAreAny) {
  if (topology::reserved_huge_page_size() == 0) GTEST_SKIP() << "vm.nr_hugepages is 0";
  const std::uint64_t size = 4 * topology::reserved_huge_page_size();
  Store store = open({.size = size});
  EXPECT_TRUE(must(store.stats()).arenas[0].reserved_huge_pages);
  expect_a_working_pool(size);
}

TEST_F(Confined, AnArenaThatEndsWithinAReservedPagePrefersItsNode) {
  const std::uint64_t huge = topology::reserved_huge_page_size();
  if (huge == 0) GTEST_SKIP() << "vm.nr_hugepages is 0";
  const auto arena = must(store::Segment::create({}, huge + huge / 2, huge, 0));
  store::remove_segment(arena.id());
  int policy = MPOL_DEFAULT;
  const void* start = arena.memory().data();
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, start, long{MPOL_F_ADDR}) != 0) {
    GTEST_SKIP() << "this needs NUMA's system calls";
  }
  EXPECT_EQ(policy, MPOL_PREFERRED);
}

// It tells most where pages exceed 4 KiB, and shmem_enabled is "always".
TEST_F(Confined, ASmallPoolTakesNoOversizedPages) {
  const std::uint64_t before = resident_shared_bytes();
  Store maker = open({.size = kMiB});
  Store joiner = open();
  must(put_all(joiner, names("key", 100), 64));
  EXPECT_LT(resident_shared_bytes(), before + 32 * kMiB);
}

}  // namespace
}  // namespace npukit::test
