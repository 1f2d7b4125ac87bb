// How the writers keep count of many pins.
#include "store/fixture.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/reading.h"

namespace npukit::test {
namespace {

constexpr std::size_t kPinnedValue = 64;

class ManyPins : public PoolTest {
 protected:
  void SetUp() override { must(put_all(store, keys, kPinnedValue)); }

  Store store = open({.size = 8000 * kPinnedValue});
  const Names keys = names("key", 6000);
};

TEST_F(ManyPins, APutVisitsOnlyThePinsThatChanged) {
  static int visits;
  visits = 0;
  auto leases = store.lease_batch(views_of(keys));
  store::crash_hook = [](const char* step) {
    visits += std::string_view(step) == "pins: counted" ? 1 : 0;
  };
  for (const std::string& key : names("new", 5000)) must(put(store, key, kPinnedValue));
  EXPECT_EQ(visits, 0);
  leases.pop_back();
  must(put(store, "last", kPinnedValue));
  EXPECT_EQ(visits, 1);
  store::crash_hook = nullptr;
  EXPECT_EQ(count_stored(store, keys), keys.size());
  leases.clear();
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(ManyPins, EachRemovedValueIsFreedWhenItsLastPinEnds) {
  Store other = open();
  auto leases = store.lease_batch(views_of(keys));
  auto again = other.lease_batch(std::span<const std::string_view>(views_of(keys)).first(100));
  store.remove_batch(views_of(keys));
  const auto taken = [&] { return 8000 - must(store.stats()).free_bytes / kPinnedValue; };
  EXPECT_EQ(taken(), 6000);
  leases.erase(leases.begin(), leases.begin() + 1000);
  EXPECT_EQ(taken(), 5100);
  again.clear();
  EXPECT_EQ(taken(), 5000);
}

TEST_F(ManyPins, TheyOutlastAWritersDeath) {
  const auto leases = store.lease_batch(views_of(keys));
  Child writer([&] {
    signal_at(SIGKILL, "retire: hidden");
    (void)put_all(store, names("lost", 4000), kPinnedValue);
  });
  ASSERT_EQ(writer.wait(), Child::kKilled);
  must(put_all(store, names("new", 20000), kPinnedValue));
  EXPECT_EQ(count_stored(store, keys), keys.size());
  EXPECT_EQ(must(store.check()), Names{});
}

TEST_F(ManyPins, APutWaitsForTheStoresOwnCopiesAsForAWriter) {
  const auto agent =
      must(store::Pool::open({.pool = pool, .lend = 0}, store::AttachOptions::Mode::Join));
  const auto space = must(agent->open_namespace(0));
  auto copies = store::pin_values(*agent, *space, views_of(keys), store::Purpose::Internal,
                                  store::PinKind::Brief);
  Store hasty = open({.lend = 0, .timeout = std::chrono::milliseconds(10)});
  EXPECT_TRUE(failed_with(put(hasty, "all", 8000 * kPinnedValue), ErrorCode::Timeout, "agent"));
  copies.clear();
  must(put(hasty, "all", 8000 * kPinnedValue));
}

TEST_F(ManyPins, APutRevokesOnlyRevocablePinsAndOnlyIfItNeedsTheirSpace) {
  const auto agent =
      must(store::Pool::open({.pool = pool, .lend = 0}, store::AttachOptions::Mode::Join));
  const auto space = must(agent->open_namespace(0));
  auto copies = store::hold_revocably(*agent, *space, views_of(keys));
  must(put(store, "the rest", 2000 * kPinnedValue));
  must(put(store, "in its place", 2000 * kPinnedValue));
  EXPECT_FALSE(copies.front()->is_revoked());
  EXPECT_EQ(count_stored(store, keys), keys.size());

  auto lease = store.lease_batch({{keys[0]}});
  Store hasty = open({.lend = 0, .timeout = std::chrono::milliseconds(10)});
  must(put(hasty, "all", 7999 * kPinnedValue));
  EXPECT_TRUE(copies.front()->is_revoked());
  EXPECT_TRUE(holds(store, keys[0], kPinnedValue));
  EXPECT_TRUE(holds(store, "all", 7999 * kPinnedValue));
  copies.clear();
  lease.clear();

  // The blocks that were revoked protect their next owners.
  must(put_all(store, keys, kPinnedValue));
  lease = store.lease_batch(views_of(keys));
  EXPECT_TRUE(failed_with(put(hasty, "new", 2001 * kPinnedValue), ErrorCode::NoSpace));
  lease.clear();
  EXPECT_TRUE(nothing_is_lost(store));
}

}  // namespace
}  // namespace npukit::test
