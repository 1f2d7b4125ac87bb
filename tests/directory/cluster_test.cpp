// Keys and hosts, on a healthy server.
#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <set>

#include "directory/server.h"
#include "support/process.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using store::CopyInfo;

class Directory : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(server.ask({"ACL", "LOG"}), Words()); }

  [[nodiscard]] bool comes_to_hold(std::uint64_t number, int records) const {
    return comes_true(
        [&] { return server.ask({"HLEN", name_of(key(number))})[0] == std::to_string(records); });
  }
  [[nodiscard]] bool is_swept(int hosts) const {
    return comes_true(
        [&] { return server.ask({"SCARD", "npk2:{c}:hosts"})[0] == std::to_string(hosts); });
  }

  Server server;
  std::unique_ptr<store::DirectoryClient> client = server.client();
};

TEST_F(Directory, FindsWhatHostsList) {
  Host a(server.url(), 1);
  a.put(0, 3);
  ASSERT_TRUE(a.sees(0));
  Host b(server.url(), 2);
  ASSERT_TRUE(b.sees(1));
  const CopyInfo on_disk{1ULL << 40, 0, store::TierKind::Disk, kPutAt};
  b.registrar->update({{{key(2), on_disk}}});
  ASSERT_TRUE(a.registrar->flush(soon()) && b.registrar->flush(soon()));

  const auto hosts = must(client->hosts(soon()));
  ASSERT_EQ(hosts.size(), 2U);
  EXPECT_EQ(std::tie(hosts[1].rank, hosts[1].pool_id, hosts[1].name, hosts[1].address,
                     hosts[1].usage.disk_capacity_bytes),
            std::tuple(1U, 2U, "host2", "127.0.0.1:1", 6U));
  std::vector<std::tuple<std::uint32_t, store::Incarnation, CopyInfo>> found;
  for (const auto& record : must(client->find({{key(9), key(1), key(2)}}, soon()))) {
    found.emplace_back(record.key, record.holder, record.info);
  }
  ASSERT_EQ(found.size(), 3U);
  EXPECT_EQ(found[0],
            std::tuple(1U, hosts[0].incarnation, CopyInfo{1, 1, store::TierKind::Memory, kPutAt}));
  EXPECT_EQ(std::ranges::count(found, std::tuple(2U, hosts[1].incarnation, on_disk)), 1);
  EXPECT_TRUE(must(client->find({}, soon())).empty());
  EXPECT_EQ(a.registrar->stats().listed_keys, 3U);
  EXPECT_EQ(a.registrar->stats().pending_changes, 0U);
}

TEST_F(Directory, ALongLookUpKeepsItsOrder) {
  Host host(server.url(), 1);
  host.put(4000, 5000);
  ASSERT_TRUE(host.sees(0) && host.registrar->flush(soon()));
  const auto records = must(client->find(keys(0, 10000), soon()));
  ASSERT_EQ(records.size(), 5000U);
  for (std::uint32_t i = 0; i < 5000; ++i) {
    ASSERT_TRUE(records[i].key == 4000 + i && records[i].info.size == 4000 + i);
  }
}

TEST_F(Directory, ALaterRecordReplacesTheOldOne) {
  Host host(server.url(), 1);
  ASSERT_TRUE(host.sees(0));
  for (std::uint64_t serial = 1; serial <= 3; ++serial) {
    host.put(0, 2, serial);
    ASSERT_TRUE(host.registrar->flush(soon()));
  }
  host.remove(1, 1);
  ASSERT_TRUE(host.registrar->flush(soon()));
  const auto records = must(client->find(keys(0, 2), soon()));
  ASSERT_EQ(records.size(), 1U);
  EXPECT_EQ(records[0].info.serial, 3U);
  EXPECT_TRUE(comes_to_hold(0, 1) && comes_to_hold(1, 0));
  EXPECT_EQ(server.ask({"EXISTS", name_of(key(1))})[0], "0");
}

TEST_F(Directory, ARetractionLosesNoOtherHostsRecord) {
  std::list<Host> hosts;
  for (int i = 1; i <= 3; ++i) ASSERT_TRUE(hosts.emplace_back(server.url(), i).sees(i - 1));
  std::vector<std::jthread> threads;
  for (Host& host : hosts) {
    threads.emplace_back([&] {
      const auto own = server.client();
      const auto self = must(own->hosts(soon()))[host.heard().view->rank].incarnation;
      for (const auto end = in(400ms); in(0ms) < end;) {
        host.remove(0, 8);
        host.registrar->flush(soon());
        host.put(0, 8);
        host.registrar->flush(soon());
        const auto records = must(own->find(keys(0, 8), soon()));
        ASSERT_EQ(std::ranges::count(records, self, &store::KeyRecord::holder), 8);
      }
    });
  }
  threads.clear();
  for (int i = 0; i < 8; ++i) EXPECT_TRUE(comes_to_hold(i, 3));
}

TEST_F(Directory, ForeignValuesAreIgnoredAndTheDepartedAreSweptAway) {
  server.ask({"SET", "theirs", "1"});
  server.ask({"HSET", name_of(key(0)), "a", std::string(61, 'x'), "b", std::string(40, 'x')});
  server.ask({"SET", name_of(key(5000)), std::string(48, 'x')});
  server.ask({"LPUSH", name_of(key(5001)), "x"});
  server.ask({"SADD", "npk2:{c}:hosts", "5"});
  server.ask({"SET", "npk2:{c}:host:00000000000000000005", std::string(300, '\xff')});
  server.ask({"XADD", "npk2:{c}:removals", "*", "e", std::string(300, '\xff')});
  Host stays(server.url(), 1);
  Host goes(server.url(), 2);
  stays.put(0, 2);
  goes.put(1, 2000);
  goes.put(5001, 1);
  ASSERT_TRUE(stays.sees(1) && goes.sees(1));
  ASSERT_TRUE(stays.registrar->flush(soon()) && goes.registrar->flush(soon()));
  EXPECT_EQ(must(client->find(keys(0, 6000), soon())).size(), 2002U);

  goes.registrar.reset();
  EXPECT_EQ(must(client->hosts(soon())).size(), 1U);
  ASSERT_TRUE(stays.sees(0) && is_swept(1));
  EXPECT_EQ(must(client->find(keys(0, 6000), soon())).size(), 2U);
  EXPECT_EQ(count_listed(*client, 0, 2), 2U);
  EXPECT_EQ(server.ask({"EXISTS", "theirs", name_of(key(5000)), name_of(key(5001))})[0], "3");
}

TEST_F(Directory, ConcurrentJoinersGetDistinctSmallRanks) {
  std::list<Host> hosts;
  for (int i = 1; i <= 20; ++i) hosts.emplace_back(server.url(), i);
  std::set<std::uint32_t> ranks;
  for (const Host& host : hosts) {
    ASSERT_TRUE(host.sees(19));
    ranks.insert(host.heard().view->rank);
  }
  EXPECT_EQ(ranks.size(), 20U);
  EXPECT_EQ(*ranks.rbegin(), 19U);
}

TEST_F(Directory, ARankIsKeptIfFreeAndTakenOverFromTheSamePool) {
  Child killed([&] {
    const Host host(server.url(), 1, {.last_rank = 7});
    pause();
  });
  ASSERT_TRUE(comes_true([&] { return must(client->hosts(soon())).size() == 1; }));
  killed.kill();
  const Host restarted(server.url(), 1);
  ASSERT_TRUE(restarted.sees(0));
  EXPECT_EQ(restarted.heard().view->rank, 7U);
  const Host other(server.url(), 2, {.name = std::string(62, 'n') + "é", .last_rank = 7});
  ASSERT_TRUE(other.sees(1) && restarted.sees(1));
  EXPECT_EQ(other.heard().view->rank, 0U);
  EXPECT_EQ(restarted.heard().view->others[0].name, std::string(62, 'n'));
}

TEST_F(Directory, AHostDeclaredDeadReturnsWithItsKeys) {
  std::list<Host> hosts;
  for (int i = 1; i <= 3; ++i) ASSERT_TRUE(hosts.emplace_back(server.url(), i).sees(i - 1));
  Host& sleeper = hosts.back();
  sleeper.put(0, 10);
  ASSERT_TRUE(sleeper.registrar->flush(soon()) && hosts.front().sees(2));
  const auto before = must(client->hosts(soon()))[2].incarnation;
  sleeper.stalled = true;
  EXPECT_TRUE(hosts.front().sees(1));  // It is not the one that watches the sleeper.
  sleeper.stalled = false;
  ASSERT_TRUE(hosts.front().sees(2));
  EXPECT_NE(must(client->hosts(soon()))[2].incarnation, before);
  EXPECT_TRUE(comes_true([&] { return count_listed(*client, 0, 10) == 10; }));
  EXPECT_EQ(sleeper.registrar->stats().republications, 1U);
}

TEST_F(Directory, OthersHearOfANewCapacity) {
  Host a(server.url(), 1);
  const Host b(server.url(), 2);
  ASSERT_TRUE(b.sees(1));
  a.capacity = 2000;
  EXPECT_TRUE(comes_true([&] { return b.heard().view->others[0].usage.capacity_bytes == 2000; }));
}

TEST_F(Directory, AHostIsNotListedUntilItHasAnAddress) {
  Host host(server.url(), 1, {}, true);
  ASSERT_TRUE(comes_true([&] { return host.heard().refusals >= 2; }));
  EXPECT_TRUE(must(client->hosts(soon())).empty());
  host.refusing = false;
  EXPECT_TRUE(host.sees(0));
}

TEST_F(Directory, AForkedChildGetsAConnectionOfItsOwn) {
  ASSERT_TRUE(succeeded(client->hosts(soon())));
  const int before = std::stoi(server.info("total_connections_received"));
  RUN_IN_CHILD({ EXPECT_TRUE(succeeded(client->hosts(soon()))); });
  EXPECT_TRUE(succeeded(client->hosts(soon())));
  EXPECT_EQ(std::stoi(server.info("total_connections_received")), before + 2);  // One is info()'s.
}

}  // namespace
}  // namespace npukit::test
