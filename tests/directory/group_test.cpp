// A group of keys has one record for each host, and each member is still found by itself.
#include "npukit/group.h"

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>

#include "directory/server.h"
#include "store/tiers/remote/directory/group_table.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using store::CopyInfo;
using store::Digest;
using store::directory::GroupTable;

constexpr std::size_t kSize = 8;

TEST(GroupKeys, OnlyAWholeTagMakesAMember) {
  const auto size_of = [](const std::string& text) { return Digest::of({0, text}).group_size(); };
  for (const std::size_t size : {1U, 8U, 64U}) {
    const auto members = must(group_keys("block", size));
    ASSERT_EQ(members.size(), size);
    for (const std::string& member : members) {
      EXPECT_EQ(size_of(member), size);
      EXPECT_EQ(Digest::of({0, member}).group(), Digest::of({0, members[0]}).group());
      EXPECT_NE(Digest::of({0, member}).group(), Digest::of({1, member}).group());
    }
  }
  for (const char* tag : {"03/08", "\03508/08", "\03500/65", "\035-1/08", "\03503-08"}) {
    EXPECT_EQ(size_of(std::string("block") + tag), 0U) << tag;
  }
}

// Plays the directory for a group table.
class GroupRecords : public testing::Test {
 protected:
  void put(std::uint64_t number, CopyInfo info = {.put_at = 1}) {
    groups.apply({key(number, kSize), info}, now);
    deliver();
  }
  void remove(std::uint64_t number) {
    groups.apply({key(number, kSize), std::nullopt}, now);
    deliver();
  }
  void pass(store::Duration time) {
    groups.queue_due(now += time);
    deliver();
  }
  void deliver() {
    for (std::vector<store::directory::Outgoing> batch; queue.has_work(); queue.confirm()) {
      queue.take(batch, [&](std::uint16_t, bool is_addition) { return !is_full || !is_addition; });
      commands += batch.size();
      for (const auto& [change, hash_slot, members] : batch) {
        records.erase(change.key.high);
        if (change.info) records[change.key.high] = groups.members_of(change.key);
      }
    }
  }
  [[nodiscard]] std::map<std::uint64_t, CopyInfo> listed() const {
    std::map<std::uint64_t, CopyInfo> all;
    for (const auto& [group, members] : records) {
      for (const auto& [member, info] : members) all[member] = info;
    }
    return all;
  }

  store::directory::PublishQueue queue;
  GroupTable groups{queue};
  store::Deadline now;
  std::map<std::uint64_t, std::vector<store::directory::MemberCopy>> records;
  std::size_t commands = 0;
  bool is_full = false;
};

TEST_F(GroupRecords, RanksThatComeAndGoInTurnCostTwoCommands) {
  for (std::uint64_t rank = 0; rank < kSize; ++rank) put(rank);
  EXPECT_EQ(listed().size(), kSize);
  for (std::uint64_t rank = 0; rank < kSize; ++rank) remove(rank);
  pass(GroupTable::kDelay);
  EXPECT_TRUE(records.empty());
  EXPECT_EQ(commands, 2U);
}

TEST_F(GroupRecords, AFullDirectoryListsNoMemberThatHasGone) {
  for (std::uint64_t rank = 0; rank < kSize; ++rank) put(rank);
  is_full = true;
  groups.apply({key(0, kSize), std::nullopt}, now);
  pass(GroupTable::kDelay);
  EXPECT_TRUE(listed().empty());
  is_full = false;
  queue.send_again();
  deliver();
  EXPECT_EQ(listed().size(), kSize - 1);
}

TEST_F(GroupRecords, OlderMembersAreHiddenAndThenShown) {
  const auto hide_until = [&](store::WallTime time) {
    queue.hide_until(time);
    groups.hide_until(time);
    deliver();
  };
  hide_until(5);
  for (std::uint64_t number = 0; number < 2 * kSize; ++number) {
    put(number, {.put_at = number < 3 ? 6 : 5});
  }
  EXPECT_EQ(listed().size(), 3U);
  hide_until(0);
  EXPECT_EQ(listed().size(), 2 * kSize);
}

TEST_F(GroupRecords, NeverListWhatHasGoneAndSoonListAllThatIsHeld) {
  std::mt19937 random(19);
  std::map<std::uint64_t, CopyInfo> held;
  for (int step = 0; step < 5000; ++step) {
    const std::uint64_t number = random() % (3 * kSize);
    const std::uint64_t member = key(number, kSize).low;
    if (random() % 4 < (step / 500 % 2 == 0 ? 3U : 1U)) {
      const auto put_at = static_cast<store::WallTime>(1 + random() % 2);
      put(number, held[member] = {.serial = random() % 2, .put_at = put_at});
    } else {
      held.erase(member);
      remove(number);
    }
    pass(GroupTable::kDelay / 10 * (random() % 3));
    ASSERT_EQ(std::reduce(queue.sent().begin(), queue.sent().end()), listed().size());
    for (const auto& [one, info] : listed()) ASSERT_TRUE(held.contains(one));
    if (random() % 16 != 0) continue;
    pass(GroupTable::kDelay);
    ASSERT_EQ(listed(), held);
    ASSERT_EQ(groups.delayed(), 0U);
  }
}

// Gives the sizes, which are the keys' numbers, of the records that a look-up finds.
std::vector<std::uint64_t> numbers_found(const Host& host, const std::vector<Digest>& asked) {
  std::vector<std::uint64_t> numbers;
  for (const store::KeyRecord& record : must(host.client()->find(asked, soon()))) {
    EXPECT_EQ(key(record.info.size, kSize), asked[record.key]);
    numbers.push_back(record.info.size);
  }
  return numbers;
}

TEST(GroupsOnShards, MembersAreFoundInTheOrderAsked) {
  const Shards shards(3);
  Host host(shards.nodes[0].url(), 1);
  host.group_size = kSize;
  host.put(0, 100);
  host.remove(9, 1);
  ASSERT_TRUE(host.sees(0) && host.registrar->flush(soon()));
  std::vector<Digest> asked;
  std::vector<std::uint64_t> expected;
  for (std::uint64_t turn = 0; turn < 240; ++turn) {
    const std::uint64_t number = turn * 7 % 120;
    asked.push_back(key(number, kSize));
    if (number < 100 && number != 9) expected.push_back(number);
  }
  EXPECT_TRUE(comes_true([&] { return numbers_found(host, asked) == expected; }));
  EXPECT_TRUE(comes_true([&] { return host.registrar->stats().listed_keys == 99; }));
}

TEST(GroupsOnOneServer, EachHostHasOneRecordUntilItIsSwept) {
  Server server;
  const auto records = [&] { return server.ask({"HLEN", name_of(key(0, kSize))})[0]; };
  Host a(server.url(), 1);
  Host b(server.url(), 2);
  a.group_size = b.group_size = kSize;
  ASSERT_TRUE(a.sees(1) && b.sees(1));
  // Neither host has the whole group, and nothing flushes them.
  a.put(0, 5);
  b.put(4, 4);
  const auto finds = [&](const std::vector<std::uint64_t>& numbers) {
    return comes_true([&] { return numbers_found(a, keys(0, kSize, kSize)) == numbers; });
  };
  EXPECT_TRUE(finds({0, 1, 2, 3, 4, 4, 5, 6, 7}));
  EXPECT_EQ(records(), "2");
  b.stop();
  EXPECT_TRUE(comes_true([&] { return records() == "1"; }));

  server.kill();
  server.start();
  EXPECT_TRUE(comes_true([&] { return records() == "1"; }) && a.sees(0));
  EXPECT_TRUE(finds({0, 1, 2, 3, 4}));
}

}  // namespace
}  // namespace npukit::test
