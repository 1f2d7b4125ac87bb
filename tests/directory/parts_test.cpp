// The parts that need no server: URLs, records and the publish queue.
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>

#include "directory/server.h"
#include "store/tiers/remote/directory/format.h"
#include "store/tiers/remote/directory/publish_queue.h"
#include "support/results.h"

namespace npukit::store::directory {
namespace {

using test::key;
using test::must;

TEST(Address, ReadsEveryPart) {
  const auto address = must(DirectoryAddress::parse("Valkey://a%20b:p%40:s/s@d@[::1]:7000/3"));
  EXPECT_EQ(address.server, (DirectoryServer{"::1", 7000, "a b", "p@:s/s@d", 3}));
  EXPECT_EQ(address.shown(), "redis://a%20b@[::1]:7000/3");
  EXPECT_EQ(must(DirectoryAddress::parse("redis://node-1/")).server, (DirectoryServer{"node-1"}));
}

TEST(Address, ReadsSentinels) {
  const auto address = must(
      DirectoryAddress::parse("redis+sentinel://:one@a:1,[::1]/main/2?sentinel_password=t%26o"));
  EXPECT_EQ(address.server, (DirectoryServer{"", 6379, "", "one", 2}));
  EXPECT_EQ(address.sentinels,
            (std::vector<DirectoryServer>{{"a", 1, "", "t&o"}, {"::1", 26379, "", "t&o"}}));
  EXPECT_EQ(address.shown(), "redis+sentinel://a:1,[::1]:26379/main/2");
}

TEST(Address, TlsChangesTheUrlButNotTheClustersName) {
  for (const std::string rest : {"://a:1", "+sentinel://a:1/main"}) {
    const auto address = must(DirectoryAddress::parse("valkeys" + rest));
    EXPECT_TRUE(address.server.tls.is_on);
    EXPECT_EQ(address.shown(), "rediss" + rest);
    EXPECT_EQ(address.name(), "redis" + rest);
  }
}

TEST(Address, NamesTheMistakeAndNeverThePassword) {
  for (const auto& [url, phrase] : std::map<std::string, std::string>{
           {"", "must begin"},
           {"http://:secret@a", "must begin"},
           {"redis://:secret", "no host"},
           {"redis://user:secret", "port"},
           {"redis://secret@a", "colon"},
           {"redis://:secret%4@a", "%25"},
           {"redis://:secret@a:0", "port"},
           {"redis://:secret@a:65536", "port"},
           {"redis://:secret@::1", "brackets"},
           {"redis://:secret@[::1", "without a ]"},
           {"redis://:secret@a%00b", "neither a name"},
           {"redis://:secret@a/x", "database"},
           {"redis://a?password=secret", "options"},
           {"redis://:secret@a,b", "several hosts"},
           {"redis+sentinel://:secret@a", "master's name"},
           {"redis+sentinel://a/m?password=secret", "option other"},
       }) {
    const auto address = DirectoryAddress::parse(url);
    ASSERT_FALSE(address) << url;
    EXPECT_NE(address.error().message.find(phrase), std::string::npos) << address.error().message;
    EXPECT_EQ(address.error().message.find("secret"), std::string::npos) << url;
  }
}

TEST(Format, IsTheDocumentedOne) {
  using namespace std::string_view_literals;
  EXPECT_EQ(bytes_of(KeyName({1, 2})), "npk2:\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0"sv);
  const CopyInfo copy{3, 2, TierKind::Disk, 9};
  const std::string head("\1\0\0\0\0\0\0\0\7\0\0\0\0\0\0\0"sv);
  const std::string fields("\2\0\0\0\0\0\0\0\4\0\0\0\0\0\0\0\3\0\0\0\0\x20\0\0"sv);
  std::string record;
  LocationRecord::write(record, {1, 7}, copy, 5);
  EXPECT_EQ(record, head + fields);
  LocationRecord::write(record, {1, 7}, {{MemberCopy{6, copy}}}, 5);
  EXPECT_EQ(record, head + std::string("\6\0\0\0\0\0\0\0"sv) + fields);
}

TEST(Format, PutsANameInTheSlotThatAServerDoes) {
  const test::Server server({.is_node = true});
  for (const std::string name : {"123456789", "{c}", "a{}{b}", "a{{b}}", "}a{", "\xff\x80{"}) {
    EXPECT_EQ(std::to_string(slot_of(name)), server.ask({"CLUSTER", "KEYSLOT", name})[0]) << name;
  }
}

// Plays the directory for a publish queue, with lost batches, shards that are down, and outages.
TEST(PublishQueue, LeavesTheDirectoryWithWhatIsHeld) {
  std::mt19937 random(7);
  PublishQueue queue;
  std::map<std::uint64_t, CopyInfo> held;
  std::map<std::uint64_t, CopyInfo> listed;
  std::vector<Outgoing> batch;
  const auto change_some = [&] {
    for (auto left = random() % 400; left > 0; --left) {
      const Digest digest = key(random() % 1500);
      if (random() % 2 == 0) {
        queue.apply({digest, held[digest.low] = CopyInfo{random() % 3, random() % 2}});
      } else {
        held.erase(digest.low);
        queue.apply({digest, std::nullopt});
      }
    }
  };
  const auto deliver = [&] {
    for (const Outgoing& outgoing : batch) {
      const bool is_doubtful = random() % 16 == 0;
      if (is_doubtful) queue.leave_out(outgoing);
      if (is_doubtful && random() % 2 == 0) continue;
      listed.erase(outgoing.change.key.low);
      if (outgoing.change.info) listed[outgoing.change.key.low] = *outgoing.change.info;
    }
    queue.confirm();
  };
  for (int round = 0; round < 150; ++round) {
    change_some();
    queue.take(batch, [&](std::uint16_t slot, bool) { return (slot + round) % 4 != 0; });
    change_some();
    if (random() % 8 == 0) {
      queue.put_back(batch);
      queue.start_over();
      listed.clear();
    } else {
      deliver();
    }
    if (round % 5 != 0) continue;
    while (queue.unsent() > 0) {
      for (queue.send_again(); queue.has_work(); deliver()) queue.take(batch);
    }
    ASSERT_TRUE(listed == held);
    ASSERT_EQ(queue.held(), held.size());
    ASSERT_EQ(std::reduce(queue.sent().begin(), queue.sent().end()), listed.size());
    ASSERT_EQ(queue.unsent(), 0U);
  }
}

TEST(PublishQueue, DoesNotGrowWithChurnDuringAnOutage) {
  PublishQueue queue;
  for (std::uint64_t i = 0; i < 10000; ++i) {
    queue.apply({key(i), CopyInfo{}});
    queue.apply({key(i - 10), std::nullopt});
  }
  EXPECT_EQ(queue.unsent(), 10U);
  EXPECT_LE(queue.mark(), 11U);
}

TEST(PublishQueue, ANewKeyOvertakesRepublicationAndRetractions) {
  PublishQueue queue;
  std::vector<Outgoing> batch;
  for (std::uint64_t i = 0; i < 10000; ++i) queue.apply({key(i), CopyInfo{}});
  for (; queue.has_work(); queue.confirm()) queue.take(batch);

  queue.start_over();
  queue.apply({key(20000), CopyInfo{}});
  queue.take(batch);
  queue.confirm();
  EXPECT_EQ(batch[0].change.key, key(20000));
  EXPECT_TRUE(queue.has_delivered(queue.mark()));
  for (; queue.has_work(); queue.confirm()) queue.take(batch);

  for (std::uint64_t i = 0; i < 10000; ++i) queue.apply({key(i), std::nullopt});
  queue.apply({key(9999), CopyInfo{1}});
  queue.take(batch);
  EXPECT_EQ(batch[0].change.key, key(9999));
  EXPECT_LT(batch.size(), 1000U);
}

TEST(PublishQueue, ABurstListsLittleMoreThanIsHeld) {
  constexpr std::uint64_t kHeld = 10000;
  PublishQueue queue;
  std::vector<Outgoing> batch;
  std::int64_t listed = 0;
  for (std::uint64_t i = 0; i < 50 * kHeld; ++i) {
    queue.apply({key(i), CopyInfo{}});
    queue.apply({key(i - kHeld), std::nullopt});
    if (i % 4000 != 0) continue;
    queue.take(batch);
    queue.confirm();
    for (const Outgoing& outgoing : batch) listed += outgoing.change.info ? 1 : -1;
    ASSERT_LT(listed, 2 * kHeld);
  }
}

TEST(PublishQueue, HiddenKeysWaitUntilTheyAreShown) {
  PublishQueue queue;
  std::vector<Outgoing> batch;
  queue.hide_until(5);
  queue.apply({key(1), CopyInfo{.put_at = 5}});
  queue.apply({key(2), CopyInfo{.put_at = 6}});
  for (const std::uint64_t expected : {2, 1}) {
    queue.take(batch);
    queue.confirm();
    ASSERT_EQ(batch.size(), 1U);
    EXPECT_EQ(batch[0].change.key, key(expected));
    queue.hide_until(0);
  }
}

TEST(PublishQueue, ALostBatchIsNotCountedAsDelivered) {
  PublishQueue queue;
  std::vector<Outgoing> batch;
  queue.apply({key(1), CopyInfo{}});
  const std::uint64_t mark = queue.mark();
  queue.take(batch);
  queue.put_back(batch);
  queue.start_over();
  EXPECT_FALSE(queue.has_delivered(mark));
  queue.take(batch);
  queue.confirm();
  EXPECT_EQ(batch.size(), 1U);
  EXPECT_TRUE(queue.has_delivered(mark));
}

}  // namespace
}  // namespace npukit::store::directory
