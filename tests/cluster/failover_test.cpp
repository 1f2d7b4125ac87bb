// Checks what the loss of the home shard costs. It has the leases and the log of removals.
#include <gtest/gtest.h>

#include "cluster/simulated_cluster.h"
#include "store/core/full_key.h"
#include "store/tiers/remote/directory/format.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;

class HomeShard : public testing::TestWithParam<Link> {
 protected:
  void SetUp() override { wait_for_all_hosts(); }

  void wait_for_all_hosts() {
    ASSERT_TRUE(cluster_.comes_true([&] { return cluster_.has_joined(); }));
    cluster_.pass(500ms);
  }
  // Returns a new key whose record is on another shard.
  std::string put(std::size_t host) {
    for (;;) {
      std::string key = std::to_string(++last_key_);
      const std::size_t slot =
          store::directory::slot_of(store::Digest::of(store::FullKey{0, key}.text()));
      const std::size_t range = slot * SimulatedDirectory::kRanges / store::directory::kSlots;
      if (directory_.owner_of(range) == home_) continue;
      must(cluster_.run(
          [&] { return cluster_.client(host, 0).put(key, std::as_bytes(std::span(key))); }));
      return key;
    }
  }
  bool finds(std::size_t host, std::string_view key) {
    return cluster_.run([&] { return cluster_.client(host, 0).get(key); }).has_value();
  }
  void set_links(std::initializer_list<std::size_t> hosts, Link link) {
    for (const std::size_t host : hosts) directory_.set_link(host, home_, link);
  }
  // Host 2 has never seen the others, and they cannot reach the home shard after its loss.
  void expect_a_strangers_removal_to_hold(Loss loss) {
    cluster_.stop_agent(0);
    cluster_.stop_agent(1);
    cluster_.pass(12s);
    cluster_.stop_agent(2);
    cluster_.start_agent(0);
    cluster_.start_agent(1);
    const std::string key = put(0);
    ASSERT_TRUE(cluster_.comes_true([&] { return finds(1, key); }));

    set_links({0, 1}, GetParam());
    directory_.suffer(home_, loss);
    set_links({0, 1}, GetParam());
    cluster_.start_agent(2);
    const Status removed = cluster_.run([&] { return cluster_.client(2, 0).remove(key); });
    ASSERT_TRUE(removed || removed.error().code == ErrorCode::NotFound) << removed.error().message;
    EXPECT_FALSE(finds(1, key));
  }

  SimulatedCluster cluster_{3};
  SimulatedDirectory& directory_ = cluster_.directory();
  const std::size_t home_ = directory_.home_shard();

 private:
  std::size_t last_key_ = 0;
};

TEST_P(HomeShard, FailsOverWithNoMissOnTheOtherShards) {
  // After a removal, hosts have more to tell each other in the new log.
  must(cluster_.run([&] { return cluster_.client(0, 0).remove(put(0)); }));
  // Each key is read once, so that it gets no hot copy.
  std::array<std::vector<std::string>, kHosts> unread;
  for (std::size_t host = 0; host < kHosts; ++host) {
    for (int i = 0; i < 80; ++i) unread[host].push_back(put(host));
  }
  cluster_.pass(500ms);
  const auto keep_reading = [&](int steps, std::string_view when) {
    for (int step = 0; step < steps; ++step, cluster_.pass(100ms)) {
      for (std::size_t host = 0; host < kHosts; ++host) {
        EXPECT_TRUE(finds((host + 1) % kHosts, unread[host].back())) << when << ", step " << step;
        unread[host].pop_back();
      }
    }
  };

  directory_.replicate(home_);
  set_links({0, 1, 2}, GetParam());
  keep_reading(25, "while it is down");
  const std::string new_key = put(0);
  keep_reading(10, "while it is still down");
  EXPECT_TRUE(finds(1, new_key));
  directory_.suffer(home_, Loss::Failover);
  set_links({2}, Link::Cut);
  keep_reading(15, "while one host has yet to rejoin");
  set_links({2}, Link::Up);
  keep_reading(20, "afterwards");

  must(cluster_.run([&] { return cluster_.client(1, 0).remove(new_key); }));
  EXPECT_FALSE(finds(0, new_key) || finds(2, new_key));
}

TEST_P(HomeShard, FailsOverDuringARemovalWhichThenReturnsAndTakesNothingElse) {
  const std::array kept{put(0), put(1), put(2)};
  const std::string key = put(2);
  cluster_.pass(500ms);
  directory_.replicate(home_);
  // Only host 1 reads of the removal before the log is lost.
  set_links({2}, GetParam());
  const std::string witness = put(1);
  const std::array<std::string_view, 2> keys{key, witness};
  auto removed =
      std::async(std::launch::async, [&] { return cluster_.client(0, 0).remove_batch(keys); });
  EXPECT_TRUE(
      cluster_.comes_true([&] { return must(cluster_.client(1, 0).keys(witness)).empty(); }));
  set_links({0, 1}, GetParam());
  cluster_.pass(3s);
  directory_.suffer(home_, Loss::Failover);
  for (const Status& status : cluster_.run([&] { return removed.get(); })) {
    EXPECT_TRUE(status || status.error().code == ErrorCode::NotFound) << status.error().message;
  }
  for (std::size_t host = 0; host < kHosts; ++host) {
    EXPECT_FALSE(finds(host, key));
    for (const std::string& each : kept) EXPECT_TRUE(finds(host, each));
  }
}

TEST_P(HomeShard, OnlyDelaysARemovalThatBeginsWhileItIsDown) {
  std::vector<std::string> names(20);
  std::ranges::generate(names, [&] { return put(1); });
  const std::vector<std::string_view> keys(names.begin(), names.end());
  cluster_.pass(500ms);
  directory_.replicate(home_);
  set_links({0, 1, 2}, GetParam());
  cluster_.pass(1500ms);
  auto removed =
      std::async(std::launch::async, [&] { return cluster_.client(0, 0).remove_batch(keys); });
  cluster_.pass(2s);
  directory_.suffer(home_, Loss::Failover);
  for (const Status& status : cluster_.run([&] { return removed.get(); })) {
    EXPECT_TRUE(status) << status.error().message;
  }
  for (const std::string_view key : keys) EXPECT_FALSE(finds(1, key));
}

TEST_P(HomeShard, IsWaitedOutByARemovalThatSomeHostsCannotRead) {
  const std::string key = put(0);
  cluster_.pass(500ms);
  set_links({0, 1}, GetParam());
  must(cluster_.run([&] { return cluster_.client(2, 0).remove(key); }));
  EXPECT_FALSE(finds(1, key));
  EXPECT_FALSE(must(cluster_.run([&] { return cluster_.client(1, 0).exists(key); })));
}

TEST_P(HomeShard, KeepsNoAgentFromStoppingWhileARemovalWaits) {
  const std::string key = put(1);
  cluster_.pass(500ms);
  set_links({0}, GetParam());
  auto removed = std::async(std::launch::async, [&] { return cluster_.client(2, 0).remove(key); });
  EXPECT_TRUE(cluster_.comes_true([&] { return must(cluster_.client(1, 0).keys(key)).empty(); }));
  const store::Deadline start = Clock::now();
  cluster_.stop_agent(2);
  EXPECT_LT(Clock::now() - start, 5s);  // This is the simulated clock.
  const Status outcome = cluster_.run([&] { return removed.get(); });
  EXPECT_TRUE(!outcome && outcome.error().code == ErrorCode::Unreachable);
}

TEST_P(HomeShard, RestartsAndAStrangersRemovalWaitsOutTheLostLeases) {
  expect_a_strangers_removal_to_hold(Loss::Restart);
}

TEST_P(HomeShard, FailsOverToAnEmptyReplicaAndAStrangersRemovalWaitsOutTheLostLeases) {
  expect_a_strangers_removal_to_hold(Loss::Failover);
}

INSTANTIATE_TEST_SUITE_P(DeadOrFrozen, HomeShard, testing::Values(Link::Cut, Link::Frozen));

}  // namespace
}  // namespace npukit::test
