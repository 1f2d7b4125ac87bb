#include <sched.h>

#include <atomic>

#include "store/fixture.h"

namespace npukit::test {
namespace {

// Four workers churn a small pool, and are killed at random moments and started again.
class RandomKills : public PoolTest {
 protected:
  using WorkerPid = std::atomic<pid_t>;

  void churn(std::uint64_t seed) const {
    Store store = open({.lend = 0, .timeout = std::chrono::seconds(30)});
    std::mt19937_64 random(seed);
    for (;;) ASSERT_TRUE(random_operation(store, random, 3000));
  }

  Child start(WorkerPid& pid, std::uint64_t seed, bool own_pids) const {
    pid = 0;
    return Child([&] {
      if (own_pids && unshare(CLONE_NEWPID) != 0) _exit(Child::kSkipped);
      Child worker([&] { churn(seed); });
      pid = worker.pid();
      EXPECT_EQ(worker.wait(), Child::kKilled);
    });
  }

  void run(bool own_pids) {
    Store store = open({.size = 2 * kMiB});
    const auto pids = share_with_children<std::array<WorkerPid, 4>>();
    std::mt19937_64 random(1);
    std::vector<Child> workers;
    for (WorkerPid& pid : *pids) workers.push_back(start(pid, random(), own_pids));
    const auto kill_worker = [&](std::size_t i) {
      ASSERT_TRUE(eventually([&] { return (*pids)[i] != 0; }));
      kill((*pids)[i], SIGKILL);
      ASSERT_EQ(workers[i].wait(), 0);
    };
    for (int kills = 1; kills <= 1000 && !HasFailure(); ++kills) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 4000));
      const std::size_t victim = random() % workers.size();
      kill_worker(victim);
      workers[victim] = start((*pids)[victim], random(), own_pids);
      if (kills % 50 != 0) continue;
      EXPECT_EQ(must(store.check()), Names{});
    }
    for (std::size_t i = 0; i < workers.size(); ++i) kill_worker(i);

    const PoolStats stats = must(store.stats());
    EXPECT_GT(stats.evictions, 1000);
    EXPECT_GT(stats.recoveries, 0);
    EXPECT_TRUE(nothing_is_lost(store));
  }
};

TEST_F(RandomKills, AThousandUnderEviction) { run(false); }

TEST_F(RandomKills, AThousandWhereEveryClientIsPidOne) {
  RUN_IN_CHILD({
    if (unshare(CLONE_NEWPID) != 0) _exit(Child::kSkipped);
  });
  run(true);
}

}  // namespace
}  // namespace npukit::test
