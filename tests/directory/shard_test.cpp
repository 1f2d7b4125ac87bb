// A Valkey or Redis Cluster as the directory. A node takes 2 s to start, so these tests are slow.
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>

#include "base/environment.h"
#include "directory/server.h"
#include "store/tiers/remote/directory/format.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using store::directory::kHomeSlot;
using store::directory::slot_of;

constexpr std::uint64_t kKeys = 3000;

class SlowShards : public testing::Test {
 protected:
  void SetUp() override {
    if (!environment_flag("NPUKIT_SLOW_TESTS")) GTEST_SKIP() << "set NPUKIT_SLOW_TESTS=1";
    shards.emplace(3);
    home = shards->first_owner(kHomeSlot);
    other = (home + 1) % 3;
    third = (home + 2) % 3;
  }

  // Their URLs name different nodes.
  void join() {
    a.emplace(node(other).url(), 1);
    b.emplace(node(third).url(), 2);
    a->put(0, kKeys);
    ASSERT_TRUE(a->sees(1) && b->sees(1) && comes_to_list(kKeys));
    ASSERT_TRUE(comes_true([&] { return a->registrar->stats().pending_changes == 0; }));
    for (const Server& each : shards->nodes) each.ask({"CONFIG", "RESETSTAT"});
  }
  Server& node(std::size_t index) { return shards->nodes[index]; }
  [[nodiscard]] bool comes_to_list(std::size_t count) const {
    return comes_true([&] { return count_listed(*b->client(), 0, 2 * kKeys) == count; });
  }
  [[nodiscard]] std::size_t keys_on(std::size_t shard, std::uint64_t first = 0,
                                    std::uint64_t count = kKeys) const {
    return std::ranges::count_if(keys(first, count), [&](const store::Digest& each) {
      return shards->first_owner(slot_of(each)) == shard;
    });
  }
  static std::size_t records_written(const Server& server) {
    const std::string stats = server.info("cmdstat_hset");
    return stats.empty() ? 0 : std::stoul(stats.substr(stats.find('=') + 1));
  }
  static bool comes_to_hold(const Server& server, std::size_t count) {
    return comes_true([&] { return server.ask({"DBSIZE"})[0] == std::to_string(count); });
  }
  // The replica then misses all later writes.
  static void cut_off(const Server& replica, const Server& master) {
    ASSERT_TRUE(comes_true([&] { return replica.ask({"DBSIZE"}) == master.ask({"DBSIZE"}); }));
    replica.ask({"CONFIG", "SET", "masterauth", "wrong"});
    master.ask({"CLIENT", "KILL", "TYPE", "replica"});
  }

  std::optional<Shards> shards;
  std::size_t home = 0;
  std::size_t other = 0;
  std::size_t third = 0;
  std::optional<Host> a;
  std::optional<Host> b;
};

TEST_F(SlowShards, KeysAreSpreadAndFoundInOrderAndSweptFromEveryShard) {
  join();
  const auto records = must(b->client()->find(keys(0, kKeys), soon()));
  ASSERT_EQ(records.size(), kKeys);
  for (std::uint32_t i = 0; i < kKeys; ++i) {
    ASSERT_TRUE(records[i].key == i && records[i].info.size == i);
  }
  EXPECT_TRUE(comes_to_hold(node(other), keys_on(other)));
  a.reset();
  EXPECT_TRUE(comes_to_hold(node(other), 0) && comes_to_hold(node(third), 0));
  for (const Server& each : shards->nodes) EXPECT_EQ(each.ask({"ACL", "LOG"}), Words());
}

TEST_F(SlowShards, AFrozenShardCostsOnlyItsOwnKeys) {
  join();
  const auto client = b->client();
  node(other).signal(SIGSTOP);
  EXPECT_TRUE(comes_true([&] {
    Status complete;
    const auto records = must(client->find(keys(0, kKeys), in(200ms), complete));
    return !complete && records.size() == kKeys - keys_on(other);
  }));
  a->remove(0, 1000);
  a->put(kKeys, 500);
  b->log_removal(0);
  EXPECT_TRUE(comes_true([&] {
    return std::ranges::count(b->heard().view.value_or(store::DirectoryView()).shards.shards, false,
                              &store::Shard::is_up) == 1;
  }));
  EXPECT_TRUE(comes_to_list(2500 - keys_on(other, 1000, 2500)));
  node(other).signal(SIGCONT);
  EXPECT_TRUE(comes_to_list(2500) && comes_to_hold(node(other), keys_on(other, 1000, 2500)));
  EXPECT_EQ(a->registrar->stats().republications, 0U);
}

TEST_F(SlowShards, AHostThatReachesOnlyAMinorityGivesUpItsLease) {
  join();
  node(other).signal(SIGSTOP);
  node(third).signal(SIGSTOP);
  EXPECT_TRUE(comes_true([&] { return a->heard().sync.until < Clock::now(); }));
  node(third).signal(SIGCONT);
  EXPECT_TRUE(comes_to_list(kKeys - keys_on(other)));
}

TEST_F(SlowShards, AFailoverBringsBackNoRetractedKeyAndRepublishesOneShard) {
  const Server& replica = shards->add_replica(node(other));
  join();
  cut_off(replica, node(other));
  a->remove(0, 1000);
  ASSERT_TRUE(comes_to_list(2000));
  node(other).kill();
  ASSERT_TRUE(comes_to_list(2000 - keys_on(other, 1000, 2000)));
  shards->promote(replica);
  EXPECT_TRUE(comes_true([&] {
    const auto client = b->client();
    EXPECT_EQ(count_listed(*client, 0, 1000), 0U);
    return count_listed(*client, 1000, 2000) == 2000;
  }));
  EXPECT_EQ(records_written(node(third)), 0U);
  EXPECT_TRUE(comes_to_hold(replica, keys_on(other, 1000, 2000)));
  EXPECT_TRUE(comes_to_list(2000));
}

TEST_F(SlowShards, HostsKeepTheirRecordsWhenTheHomeShardIsDownForLongerThanALease) {
  const Server& replica = shards->add_replica(node(home));
  join();
  cut_off(replica, node(home));
  node(home).kill();
  EXPECT_TRUE(comes_true([&] {
    Status complete;
    const auto records = b->client()->find(keys(0, kKeys), soon(), complete);
    return records && !complete && records->size() == kKeys - keys_on(home);
  }));
  ASSERT_NE(a->loss(), "no loss");
  ASSERT_TRUE(comes_true([&] { return a->heard().sync.until + 1s < Clock::now(); }));
  shards->promote(replica);
  ASSERT_TRUE(a->sees(1) && b->sees(1));
  EXPECT_TRUE(comes_to_list(kKeys));
  EXPECT_EQ(records_written(node(other)) + records_written(node(third)), 0U);
  EXPECT_TRUE(a->heard().removals.empty());
}

TEST_F(SlowShards, ARemovalThatTheHomeShardLostStillReachesAHostThatMissedIt) {
  const Server& replica = shards->add_replica(node(home));
  join();
  cut_off(replica, node(home));
  const store::RegistrarOptions saved = a->stop();
  const store::WallTime time = b->log_removal(7);
  node(home).kill();
  shards->promote(replica);
  a.emplace(node(other).url(), 1, saved);
  EXPECT_TRUE(comes_true([&] {
    return std::ranges::any_of(a->heard().removals, [&](const store::Removal& removal) {
      return removal.of == store::Removal::Of::Everything && removal.time >= time;
    });
  }));
}

TEST_F(SlowShards, ChangesMadeWhileASlotMovesArrive) {
  join();
  std::uint64_t gone = 0;
  while (shards->first_owner(slot_of(key(gone))) != other) ++gone;
  const std::size_t slot = slot_of(key(gone));
  std::uint64_t added = 2 * kKeys;
  while (slot_of(key(added)) != slot) ++added;
  shards->move_slot(slot, node(other), node(third), [&] {
    a->remove(gone, 1);
    a->put(added, 1);
    EXPECT_TRUE(comes_true([&] { return a->registrar->flush(soon()); }));
  });
  EXPECT_TRUE(comes_true([&] { return count_listed(*b->client(), added, 1) == 1; }));
  EXPECT_TRUE(comes_to_list(kKeys - 1));
  EXPECT_TRUE(
      comes_true([&] { return node(third).ask({"EXISTS", name_of(key(gone))})[0] == "0"; }));
  EXPECT_LT(records_written(node(other)) + records_written(node(third)), 100U);

  shards->move_slot(kHomeSlot, node(home), node(other));
  ASSERT_TRUE(comes_true([&] {
    const auto view = b->heard().view;
    return view && view->server.port == node(other).port();
  }));
  b->log_removal(1);
  EXPECT_TRUE(comes_true([&] { return !a->heard().removals.empty(); }));
  EXPECT_TRUE(comes_to_list(kKeys - 1));
}

}  // namespace
}  // namespace npukit::test
