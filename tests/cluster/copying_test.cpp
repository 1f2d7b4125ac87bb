// Checks copies between hosts at the moments that the model of removals meets only by chance.
#include <gtest/gtest.h>

#include "cluster/simulated_cluster.h"
#include "store/access.h"
#include "store/cache/draining.h"
#include "store/cache/ranking.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;

class Copies : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(cluster_.comes_true([&] { return cluster_.has_joined(); }));
    cluster_.pass(500ms);
  }

  store::Cache& cache(std::size_t host) {
    return *must(store::Access::cache(cluster_.client(host, 0)));
  }
  void put(std::size_t host, std::string_view key, std::string_view value) {
    must(cluster_.run(
        [&] { return cluster_.client(host, 0).put(key, std::as_bytes(std::span(value))); }));
    cluster_.pass(100ms);
  }
  std::string get(std::size_t host, std::string_view key) {
    const auto bytes = cluster_.run([&] { return cluster_.client(host, 0).get(key); });
    return bytes ? std::string(reinterpret_cast<const char*>(bytes->data()), bytes->size()) : "";
  }
  void evict(std::size_t host, std::string_view key) {
    must(cluster_.run([&] { return cluster_.client(host, 0).evict({&key, 1}).front(); }));
  }
  bool has(std::size_t host, std::string_view key) {
    return !must(cluster_.client(host, 0).keys(key)).empty();
  }
  Status copy(std::size_t from, std::size_t to, std::string_view key) {
    const std::string full = store::FullKey{0, key}.text();
    const std::string_view text = full;
    return cluster_.run([&] {
      return must(cache(to).pool.agent.host().peer())
          ->copy_from(cache(from).pool.attachment->pool_id(), {&text, 1}, store::Deadline::max())
          .front();
    });
  }

  SimulatedCluster cluster_;
};

TEST_F(Copies, AreNotMadeOfAKeyWhoseRemovalTheSourceHasYetToApply) {
  put(0, "key", "old");
  put(2, "key", "older");
  cluster_.directory().set_link(0, Link::Frozen);
  auto removed = std::async(std::launch::async, [&] { return cluster_.whole(1).remove("key"); });
  const bool is_applied = cluster_.comes_true([&] { return !has(2, "key"); });
  const Status copied = copy(0, 2, "key");
  must(cluster_.run([&] { return removed.get(); }));
  EXPECT_TRUE(is_applied && has(0, "key"));
  EXPECT_FALSE(copied);
  EXPECT_EQ(get(2, "key"), "");
}

TEST_F(Copies, KeepTheTimeOfThePutAndTheRetention) {
  const std::string_view key = "key";
  put(0, key, "value");
  must(cluster_.client(0, 0).retain({&key, 1}, 1h).front());
  cluster_.pass(5s);
  must(copy(0, 1, key));
  const std::string full = store::FullKey{0, key}.text();
  const std::string_view text = full;
  const store::ListedValue original = must(list_values(cache(0).pool, {&text, 1})).at(0);
  const store::ListedValue copied = must(list_values(cache(1).pool, {&text, 1})).at(0);
  EXPECT_GT(copied.age_ns, original.age_ns - store::to_ns(1ms));
  EXPECT_LT(copied.age_ns, original.age_ns + store::to_ns(2s));
  EXPECT_NEAR(copied.retained_ms, original.retained_ms, 2000);
}

TEST_F(Copies, ReplaceAnEarlierPutAndNeverALaterOne) {
  put(0, "key", "first");
  cluster_.pass(3s);
  put(1, "key", "second");
  evict(1, "key");
  EXPECT_EQ(get(0, "key"), "first");
  must(copy(0, 1, "key"));
  EXPECT_EQ(get(1, "key"), "second");
  must(copy(1, 0, "key"));
  EXPECT_EQ(get(0, "key"), "second");
}

TEST_F(Copies, AreReplacedWhenTheirSourcePutsTheKeyAgain) {
  put(0, "key", "0");
  for (const std::string_view next : {"1", "2", "3"}) {
    must(copy(0, 1, "key"));  // Unlike a hot copy, it is not checked against the directory.
    must(copy(1, 2, "key"));
    evict(0, "key");
    put(0, "key", next);
    ASSERT_TRUE(
        cluster_.comes_true([&] { return get(1, "key") == next && get(2, "key") == next; }));
    EXPECT_EQ(get(0, "key"), next);
  }
}

TEST_F(Copies, OfAHotKeyFollowAThirdHostsLaterPut) {
  put(0, "key", "first");
  ASSERT_TRUE(cluster_.comes_true([&] { return get(1, "key") == "first" && has(1, "key"); }));
  cluster_.pass(3s);
  put(2, "key", "second");
  EXPECT_TRUE(cluster_.comes_true([&] { return get(1, "key") == "second"; }));
}

TEST_F(Copies, AndPutsFromPeersAreRefusedOnlyDuringADrain) {
  put(0, "own", "value");
  put(1, "other", "value");
  const ConstPiece piece{"x", 1};
  const PutItem item{"sent", {&piece, 1}};
  const Placement there{.preferred_ranks = {cache(0).pool.rank()}};
  const auto send = [&] { return cluster_.client(1, 0).put_batch_to({&item, 1}, there).front(); };
  int steps = 0;
  const auto show = [&](const store::DrainReport&) {
    ++steps;
    EXPECT_EQ(host_phase(cache(0).pool), store::HostPhase::Draining);
    EXPECT_FALSE(send());
    EXPECT_FALSE(copy(1, 0, "other"));
    EXPECT_FALSE(drain_host(cache(0), 1s));
  };
  const auto report = must(cluster_.run([&] { return drain_host(cache(0), 1min, show); }));
  EXPECT_EQ(steps, 1);
  EXPECT_EQ(report.handed_over.values, 1);
  EXPECT_EQ(host_phase(cache(0).pool), store::HostPhase::Serving);
  EXPECT_TRUE(succeeded(cluster_.run(send)));
}

TEST_F(Copies, AreNotBegunAfterADrainsTimeIsUp) {
  put(0, "key", "value");
  const auto report = must(cluster_.run([&] { return drain_host(cache(0), 0s); }));
  EXPECT_EQ(report.end, store::DrainReport::End::TimedOut);
  EXPECT_EQ(report.total.values, 1);
  EXPECT_FALSE(has(1, "key") || has(2, "key"));
}

TEST_F(Copies, OfAWarmUpAreAwaitedWhileTheDirectoryIsAway) {
  put(0, "key", "value");
  get(0, "key");
  cluster_.stop_agent(1);
  cluster_.directory().set_link(1, Link::Cut);
  cluster_.start_agent(1, 1 << 20);
  EXPECT_EQ(host_phase(cache(1).pool), store::HostPhase::WarmingUp);
  cluster_.directory().set_link(1, Link::Up);
  ASSERT_TRUE(
      cluster_.comes_true([&] { return host_phase(cache(1).pool) == store::HostPhase::Serving; }));
  EXPECT_TRUE(has(1, "key"));
}

}  // namespace
}  // namespace npukit::test
