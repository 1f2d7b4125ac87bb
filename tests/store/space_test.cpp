#include <cmath>

#include "store/fixture.h"

namespace npukit::test {
namespace {

constexpr std::size_t kBlock = 4 * kKiB;

// A pool that is full with 100 blocks.
class Space : public PoolTest {
 protected:
  void SetUp() override {
    for (const std::string& key : old_keys) must(put(store, key, kBlock));
  }
  std::uint64_t evictions() { return must(store.stats()).evictions; }
  std::vector<View> pin(std::size_t count, std::size_t stride = 1) {
    std::vector<View> views;
    views.reserve(count);
    for (std::size_t i = 0; i < count; ++i) views.push_back(must(store.view(old_keys[i * stride])));
    return views;
  }

  Store store = open({.size = 100 * kBlock});
  const Names old_keys = names("old", 100);
};

TEST_F(Space, APutEvictsOnlyWhatItNeeds) {
  EXPECT_EQ(evictions(), 0);
  must(put(store, "one", kBlock));
  EXPECT_EQ(evictions(), 1);
  must(put(store, "ten", 10 * kBlock));
  EXPECT_EQ(evictions(), 11);
  EXPECT_EQ(must(store.stats()).free_bytes, 0);
}

TEST_F(Space, AReadProtectsAKeyAndALookUpDoesNot) {
  EXPECT_TRUE(holds(store, "old0", kBlock));
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(must(store.exists("old1")));
  must(put_all(store, names("new", 10), kBlock));
  EXPECT_TRUE(must(store.exists("old0")));
  EXPECT_FALSE(must(store.exists("old1")));
}

TEST_F(Space, PuttingAStoredKeyMakesItRecent) {
  must(put(store, "old0", kBlock));
  must(put(store, "new", kBlock));
  EXPECT_EQ(count_stored(store, {"old0", "new"}), 2);
}

TEST_F(Space, AReadCountsEvenIfTheReadLogOverflowed) {
  EXPECT_TRUE(holds(store, "old0", kBlock));
  for (int i = 0; i < 40000; ++i) must(store.view("old50"));
  must(put(store, "new", kBlock));
  EXPECT_TRUE(must(store.exists("old0")));
}

TEST_F(Space, APrefixLosesItsTailFirst) {
  must(store.clear());
  const Names prefix = names("prefix", 100);
  must(put_all(store, prefix, kBlock));
  must(put_all(store, names("new", 30), kBlock));
  EXPECT_EQ(must(store.longest_prefix(views_of(prefix))), 70);
}

TEST_F(Space, ABatchLargerThanThePoolSucceedsAndKeepsItsHead) {
  const Names prefix = names("prefix", 350);
  EXPECT_TRUE(succeeded(put_all(store, prefix, kBlock)));
  EXPECT_EQ(must(store.longest_prefix(views_of(prefix))), 100);
}

TEST_F(Space, ABatchDoesNotEvictItsOwnKeys) {
  must(put_all(store, {"old0", "old1", "new"}, kBlock));
  EXPECT_EQ(count_stored(store, {"old0", "old1", "new"}), 3);
}

TEST_F(Space, AValueLargerThanThePoolEvictsNothing) {
  EXPECT_TRUE(failed_with(put(store, "large", 100 * kBlock + 1), ErrorCode::NoSpace,
                          "is larger than pool"));
  EXPECT_EQ(count_stored(store, old_keys), 100);
  EXPECT_TRUE(succeeded(put(store, "exact", 100 * kBlock)));
  EXPECT_TRUE(holds(store, "exact", 100 * kBlock));
}

TEST_F(Space, AWhollyPinnedPoolRefusesAndEvictsNothing) {
  auto views = pin(100);
  EXPECT_TRUE(failed_with(put(store, "new", 1), ErrorCode::NoSpace, "pinned"));
  views.resize(95);
  EXPECT_TRUE(failed_with(put(store, "new", 6 * kBlock), ErrorCode::NoSpace, "380 KiB"));
  EXPECT_EQ(evictions(), 0);
  EXPECT_TRUE(succeeded(put(store, "new", 5 * kBlock)));
  EXPECT_EQ(count_stored(store, old_keys), 95);
}

TEST_F(Space, AValueSpansTheGapsBetweenPinnedBlocks) {
  const auto views = pin(50, 2);
  must(put(store, "scattered", 50 * kBlock - 7));
  EXPECT_EQ(must(store.view("scattered")).pieces().size(), 50);
  EXPECT_TRUE(holds(store, "scattered", 50 * kBlock - 7));
  EXPECT_EQ(must(store.check()), Names{});
}

class MixedSizes : public PoolTest {};

TEST_F(MixedSizes, AFullPoolHoldsValuesAndDoesNotCrumble) {
  Store store = open({.size = 16 * kMiB});
  const Bytes bytes(kMiB / 4);
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> exponent(5, 18);
  for (int i = 0; i < 30000; ++i) {
    const auto size = static_cast<std::size_t>(std::exp2(exponent(random)));
    must(store.put(std::to_string(i), std::span(bytes).first(size)));
    (void)store.view(std::to_string(i - random() % 600));
  }
  const PoolStats stats = must(store.stats());
  EXPECT_GT(stats.used_bytes, stats.capacity_bytes / 10 * 9);
  std::size_t extents = 0;
  for (const std::string& key : must(store.keys()))
    extents += must(store.view(key)).pieces().size();
  EXPECT_LT(extents, 8 * stats.objects);
}

TEST_F(MixedSizes, TheIndexFollowsTheKeysNotTheirLimit) {
  Store store = open({.lend = 16 * kMiB});
  EXPECT_LT(must(store.stats()).index_bytes, 2 * kMiB);
  const Names keys = names(std::string(94, 'k'), 100000);
  must(put_all(store, keys, 8));
  EXPECT_EQ(count_stored(store, keys), keys.size());
  EXPECT_LT(must(store.stats()).index_bytes, keys.size() * (256 + 100));
  EXPECT_TRUE(nothing_is_lost(store));
}

}  // namespace
}  // namespace npukit::test
