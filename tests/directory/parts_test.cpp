// The parts that need no server: URLs, records and the ledger.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "directory/server.h"
#include "store/directory/format.h"
#include "store/directory/ledger.h"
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

TEST(Address, NamesTheMistakeAndNeverThePassword) {
  for (const auto& [url, phrase] : std::map<std::string, std::string>{
           {"", "must begin"},
           {"http://:secret@a", "must begin"},
           {"rediss://:secret@a", "rediss:// asks for TLS"},
           {"rediss+sentinel://:secret@a/m", "rediss:// asks for TLS"},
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
  EXPECT_EQ(bytes_of(KeyName({1, 2})), "npk1:\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0"sv);
  EXPECT_EQ(bytes_of(Record::of(1, Listing{3, 2, Tier::Disk})),
            "\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\3\0\0\0\0\0\x8b\x29"sv);
}

// Plays the directory for a ledger, with lost batches and outages.
TEST(Ledger, LeavesTheDirectoryWithWhatIsHeld) {
  std::mt19937 random(7);
  Ledger ledger;
  std::map<std::uint64_t, Listing> held;
  std::map<std::uint64_t, Listing> listed;
  std::vector<Outgoing> batch;
  const auto change_some = [&] {
    for (auto left = random() % 400; left > 0; --left) {
      const Digest digest = key(random() % 1500);
      if (random() % 2 == 0) {
        ledger.apply({digest, held[digest.low] = Listing{random() % 3, random() % 2}});
      } else {
        held.erase(digest.low);
        ledger.apply({digest, std::nullopt});
      }
    }
  };
  const auto deliver = [&] {
    for (const auto& [change, overrides] : batch) {
      ASSERT_EQ(overrides, listed.erase(change.key.low) == 1);
      if (change.listing) listed[change.key.low] = *change.listing;
    }
    ledger.confirm();
  };
  for (int round = 0; round < 150; ++round) {
    change_some();
    ledger.take(batch);
    change_some();
    if (random() % 8 == 0) {
      ledger.put_back(batch);
      ledger.start_over();
      listed.clear();
    } else {
      deliver();
    }
    if (round % 5 != 0) continue;
    for (; ledger.has_work(); deliver()) ledger.take(batch);
    ASSERT_TRUE(listed == held);
    ASSERT_EQ(ledger.held(), held.size());
    ASSERT_EQ(ledger.unsent(), 0U);
  }
}

TEST(Ledger, DoesNotGrowWithChurnDuringAnOutage) {
  Ledger ledger;
  for (std::uint64_t i = 0; i < 10000; ++i) {
    ledger.apply({key(i), Listing{}});
    ledger.apply({key(i - 10), std::nullopt});
  }
  EXPECT_EQ(ledger.unsent(), 10U);
  EXPECT_LE(ledger.mark(), 11U);
}

TEST(Ledger, ANewKeyOvertakesRepublicationAndRetractions) {
  Ledger ledger;
  std::vector<Outgoing> batch;
  for (std::uint64_t i = 0; i < 10000; ++i) ledger.apply({key(i), Listing{}});
  for (; ledger.has_work(); ledger.confirm()) ledger.take(batch);

  ledger.start_over();
  ledger.apply({key(20000), Listing{}});
  ledger.take(batch);
  ledger.confirm();
  EXPECT_EQ(batch[0].change.key, key(20000));
  EXPECT_TRUE(ledger.has_delivered(ledger.mark()));
  for (; ledger.has_work(); ledger.confirm()) ledger.take(batch);

  for (std::uint64_t i = 0; i < 10000; ++i) ledger.apply({key(i), std::nullopt});
  ledger.apply({key(9999), Listing{1}});
  ledger.take(batch);
  EXPECT_EQ(batch[0].change.key, key(9999));
  EXPECT_LT(batch.size(), 1000U);
}

TEST(Ledger, ALostBatchIsNotCountedAsDelivered) {
  Ledger ledger;
  std::vector<Outgoing> batch;
  ledger.apply({key(1), Listing{}});
  const std::uint64_t mark = ledger.mark();
  ledger.take(batch);
  ledger.put_back(batch);
  ledger.start_over();
  EXPECT_FALSE(ledger.has_delivered(mark));
  ledger.take(batch);
  ledger.confirm();
  EXPECT_EQ(batch.size(), 1U);
  EXPECT_TRUE(ledger.has_delivered(mark));
}

}  // namespace
}  // namespace npukit::store::directory
