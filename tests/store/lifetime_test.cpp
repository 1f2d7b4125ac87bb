#include <atomic>
#include <thread>

#include "base/file.h"
#include "store/fixture.h"

namespace npukit::test {
namespace {

class Lifetime : public PoolTest {
 protected:
  std::uint64_t capacity() { return must(open().stats()).capacity_bytes; }
};

TEST_F(Lifetime, APoolGoesWithItsLastClient) {
  std::optional first = open({.lend = kMiB});
  std::optional second = open();
  must(put(*first, "key", 100));
  first.reset();
  EXPECT_TRUE(holds(*second, "key", 100));
  EXPECT_EQ(listing()->state, PoolState::Active);
  second.reset();
  EXPECT_TRUE(left_nothing());
  EXPECT_TRUE(failed_with(try_open({.create = false}), ErrorCode::NotFound, pool));
}

TEST_F(Lifetime, AfterAllClientsAreKilledOnlyAKeptPoolHasItsKeys) {
  for (const bool keep : {false, true}) {
    Child writer([&] {
      Store store = open({.size = kMiB, .keep = keep});
      must(put(store, "key", 100));
      raise(SIGKILL);
    });
    ASSERT_EQ(writer.wait(), Child::kKilled);
    EXPECT_EQ(listing()->state, keep ? PoolState::Idle : PoolState::Stale);
    EXPECT_EQ(must(open({.size = kMiB}).exists("key")), keep);
    EXPECT_EQ(left_nothing(), !keep);
  }
}

TEST_F(Lifetime, TheEnvironmentNamesAndKeepsAPool) {
  RUN_IN_CHILD({
    setenv("NPUKIT_POOL", pool.c_str(), 1);
    setenv("NPUKIT_KEEP", "1", 1);
    EXPECT_EQ(must(Store::open({.size = kMiB})).pool_name(), pool);
  });
  EXPECT_TRUE(must(open().stats()).kept);
}

TEST_F(Lifetime, DestroyRefusesAnAttachedPoolUnlessForced) {
  must(create_pool(pool, kMiB));
  EXPECT_TRUE(failed_with(create_pool(pool, kMiB), ErrorCode::AlreadyExists, pool));
  std::optional old_client = open();
  EXPECT_TRUE(failed_with(destroy_pool(pool), ErrorCode::Busy, "1 client"));
  must(destroy_pool(pool, true));
  EXPECT_TRUE(left_nothing());
  EXPECT_TRUE(failed_with(put(*old_client, "key", 1), ErrorCode::Closed, "destroyed"));

  Store successor = open({.size = kMiB});
  old_client.reset();
  EXPECT_EQ(must(open().stats()).clients, 2);
}

TEST_F(Lifetime, JoinersAddNothingToAFixedPool) {
  const Store creator = open({.size = kMiB});
  const Store joiner = open({.size = 3 * kMiB, .lend = 2 * kMiB});
  EXPECT_EQ(capacity(), kMiB);
}

TEST_F(Lifetime, AWorkerAdoptsAnUnownedArenaBeforeAddingOne) {
  Store scheduler = open();
  EXPECT_TRUE(failed_with(put(scheduler, "key", 1), ErrorCode::NoSpace, "no client has lent"));
  std::optional first = open({.lend = kMiB});
  const Store second = open({.lend = kMiB});
  must(put(scheduler, "spans both", 2 * kMiB));
  first.reset();
  const Store restarted = open({.lend = kMiB});
  EXPECT_EQ(capacity(), 2 * kMiB);
  EXPECT_TRUE(holds(scheduler, "spans both", 2 * kMiB));
  const Store other_size = open({.lend = 2 * kMiB});
  EXPECT_EQ(capacity(), 4 * kMiB);
}

TEST_F(Lifetime, SegmentsWhoseFileWasDeletedAreFoundAndFreed) {
  for (const bool by_destroy : {true, false}) {
    create(kMiB);
    ASSERT_EQ(unlink(file_path().c_str()), 0);
    EXPECT_EQ(listing()->state, PoolState::Orphaned);
    by_destroy ? must(destroy_pool(pool)) : (void)open();
    EXPECT_TRUE(left_nothing());
  }
}

TEST_F(Lifetime, OrphansAreFreedWhileOthersListThePools) {
  const std::jthread lister([](const std::stop_token& stop) {
    while (!stop.stop_requested()) (void)list_pools();
  });
  for (int round = 0; round < 50; ++round) {
    create(kMiB);
    ASSERT_EQ(unlink(file_path().c_str()), 0);
    ASSERT_TRUE(succeeded(destroy_pool(pool)));
  }
}

TEST_F(Lifetime, AnOrphanInUseIsFreedOnlyByForce) {
  const Store store = open({.size = kMiB});
  ASSERT_EQ(unlink(file_path().c_str()), 0);
  EXPECT_TRUE(failed_with(destroy_pool(pool), ErrorCode::Busy, "in use"));
  EXPECT_EQ(listing()->state, PoolState::Orphaned);
  must(destroy_pool(pool, true));
  EXPECT_TRUE(left_nothing());
}

TEST_F(Lifetime, APrivatePoolCannotBeJoinedAndLeavesNothing) {
  Store store = open({.size = kMiB, .keep = true, .private_pool = true});
  must(put(store, "key", 100));
  EXPECT_TRUE(holds(store, "key", 100));
  EXPECT_TRUE(failed_with(destroy_pool(store.pool_name()), ErrorCode::NotFound));
}

TEST_F(Lifetime, AForkedChildIsAClientOfItsOwn) {
  std::optional store = open({.lend = 4 * kMiB});
  must(put(*store, "parent", 2 * kMiB));  // Large enough to start the copy threads.
  std::optional view = must(store->view("parent"));
  RUN_IN_CHILD({
    view.reset();
    EXPECT_TRUE(holds(*store, "parent", 2 * kMiB));
    must(put(*store, "child", 2 * kMiB));
    EXPECT_EQ(must(store->stats()).clients, 2);
    store.reset();
  });
  EXPECT_TRUE(holds(*store, "child", 2 * kMiB));
  const PoolStats stats = must(store->stats());
  EXPECT_EQ(std::tuple(stats.clients, stats.pinned_objects, stats.capacity_bytes),
            std::tuple(1U, 1U, 4 * kMiB));
}

TEST_F(Lifetime, AChildNeitherHoldsNorRevivesADestroyedPool) {
  std::optional store = open({.size = kMiB, .keep = true});
  Child child([&] {
    raise(SIGSTOP);
    EXPECT_EQ(must(read_file("/proc/self/maps")).find("/SYSV"), std::string::npos);
    EXPECT_TRUE(failed_with(store->exists("key"), ErrorCode::Closed, "destroyed"));
  });
  ASSERT_TRUE(child.wait_until_stopped());
  store.reset();
  must(destroy_pool(pool));
  child.resume();
  EXPECT_EQ(child.wait(), 0);
  EXPECT_TRUE(left_nothing());
}

TEST_F(Lifetime, AnIdleChildDoesNotKeepItsDeadParentAlive) {
  const auto idler = share_with_children<std::atomic<pid_t>>();
  Store store = open({.size = kMiB});
  must(put(store, "key", 100));
  Child parent([&] {
    const View view = must(store.view("key"));
    if (fork() == 0) {
      *idler = getpid();
      alarm(60);
    }
    pause();
  });
  ASSERT_TRUE(eventually([&] { return *idler != 0; }));
  parent.kill();
  const PoolStats stats = must(store.stats());
  kill(*idler, SIGKILL);
  EXPECT_EQ(std::tuple(stats.clients, stats.pinned_objects), std::tuple(1U, 0U));
}

TEST_F(Lifetime, SixtyFourProcessesShareAPool) {
  constexpr int kClients = 64;
  const auto ready = share_with_children<std::atomic<int>>();
  std::vector<Child> clients;
  clients.reserve(kClients);
  for (int i = 0; i < kClients; ++i) {
    clients.emplace_back([&] {
      Store store = open({.lend = 64 * kKiB});
      must(put(store, "client" + std::to_string(i), 60 * kKiB));
      ++*ready;
      ASSERT_TRUE(eventually([&] { return *ready >= kClients; }));
      EXPECT_EQ(must(store.stats()).clients, kClients);
      for (const std::string& key : names("client", kClients))
        EXPECT_TRUE(holds(store, key, 60 * kKiB));
      ++*ready;
      ASSERT_TRUE(eventually([&] { return *ready == 2 * kClients; }));
      std::mt19937_64 random(i);
      for (int step = 0; step < 100; ++step) ASSERT_TRUE(random_operation(store, random, 2000));
    });
  }
  for (Child& client : clients) EXPECT_EQ(client.wait(), 0);
  EXPECT_TRUE(left_nothing());
}

TEST_F(Lifetime, CreatingAttachingAndDestroyingMayRace) {
  const auto race = [&](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int step = 0; step < 100; ++step) {
      const auto choice = random() % 4;
      if (choice == 0) {
        const Status created = create_pool(pool, 64 * kKiB, default_max_objects(64 * kKiB));
        ASSERT_TRUE(created || failed_with(created, ErrorCode::AlreadyExists));
      } else if (choice == 1) {
        const Status destroyed = destroy_pool(pool);
        ASSERT_TRUE(destroyed || failed_with(destroyed, ErrorCode::Busy) ||
                    failed_with(destroyed, ErrorCode::NotFound));
      } else {
        Store store = open({.lend = 64 * kKiB});
        must(put(store, "key", 1000));
        ASSERT_TRUE(holds(store, "key", 1000));
      }
    }
  };
  std::vector<Child> racers;
  racers.reserve(6);
  for (int seed = 0; seed < 6; ++seed) racers.emplace_back([&] { race(seed); });
  for (Child& racer : racers) EXPECT_EQ(racer.wait(), 0);
  (void)destroy_pool(pool);
  EXPECT_TRUE(left_nothing());
}

}  // namespace
}  // namespace npukit::test
