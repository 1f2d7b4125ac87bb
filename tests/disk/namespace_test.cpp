// Clears, expiry, shares and late removals, on the disk alone.
#include "disk/fixture.h"

namespace npukit::store {
namespace {

constexpr std::size_t kSpacedBytes = 16 * kKiB;

class DiskNamespaces : public DiskTest {
 protected:
  static std::string name(NamespaceId space, int number) {
    return FullKey{space, key(number)}.text();
  }

  void fill(NamespaceId space, int count, std::size_t size = kSpacedBytes) {
    for (int i = 0; i < count; ++i) {
      ASSERT_TRUE(memory.put(name(space, i), make_value(space + i, size)));
      if (i % 128 == 127) {
        settle();
        drop_memory();
      }
    }
    settle();
    drop_memory();
  }
  int listed(NamespaceId space, int first, int end) {
    int count = 0;
    for (int i = first; i < end; ++i) count += describe(name(space, i)) ? 1 : 0;
    return count;
  }
};

TEST_F(DiskNamespaces, ARemovalThatComesLateSparesLaterPuts) {
  open();
  fill(1, 2);
  const WallTime called = memory.clock.tick();
  memory.put(name(1, 1), "later");
  memory.put(name(1, 2), "later");
  reopen();
  test::must(tier->forget({{Removal::of_key(Digest::of(name(1, 1)), called),
                            Removal::of_namespace(1, called), Removal::of_everything(called)}}));
  reopen();
  EXPECT_FALSE(get(name(1, 0)));
  EXPECT_EQ(get(name(1, 1)), "later");
  EXPECT_EQ(get(name(1, 2)), "later");
}

TEST_F(DiskNamespaces, ALargeClearHoldsBeforeItsSweepAndAcrossARestart) {
  constexpr int kMany = 16500;
  options.bytes = 128 * kMiB;
  open();
  fill(1, kMany, 1);
  fill(2, 5);
  test::must(remove(name(1, 0), Removal::Of::Namespace));
  EXPECT_EQ(tier->stats().objects, kMany + 5);
  EXPECT_EQ(listed(1, 0, kMany), 0);
  memory.put(name(1, 0), make_value(1, 1));
  reopen();
  EXPECT_EQ(listed(1, 0, kMany), 1);
  EXPECT_EQ(listed(2, 0, 5), 5);
  EXPECT_EQ(tier->stats().objects, 6);
  EXPECT_EQ(announced(), 6);
}

TEST_F(DiskNamespaces, ValuesExpireFromTheirPutHoweverOftenTheyMove) {
  open();
  fill(1, 3);
  fill(2, 3);
  memory.clock.now += 600;
  ASSERT_TRUE(get(name(1, 0)));
  test::must(act(Action::Evict, name(1, 0)));
  memory.put(name(1, 3), "later");
  reopen();
  tier->set_limits({{1, {.ttl_ns = 1000}}});
  EXPECT_EQ(listed(1, 0, 4), 4);
  memory.clock.now += 600;
  EXPECT_FALSE(get(name(1, 0)));
  EXPECT_EQ(listed(1, 0, 4), 1);
  tier->sweep();
  EXPECT_EQ(tier->usage().at(1).objects, 1);
  EXPECT_EQ(tier->usage().at(2).bytes, 3 * kSpacedBytes);
}

TEST_F(DiskNamespaces, ValuesFromTheFutureDoNotOutlastARemoval) {
  open();
  memory.clock.now += 1'000'000;
  fill(1, 2);
  tier.reset();
  memory.clock.now = 1000;
  open();
  EXPECT_EQ(listed(1, 0, 2), 2);
  test::must(remove(name(1, 0)));
  EXPECT_EQ(listed(1, 0, 2), 1);
}

TEST_F(DiskNamespaces, AShareThatIsSetLateHoldsToo) {
  options.bytes = 32 * kMiB;
  memory.limit = 4 * kMiB;
  reopen();
  fill(1, 600);
  fill(2, 100);
  tier->set_limits({{1, {.bytes = 4 * kMiB}}});
  tier->sweep();
  EXPECT_LE(tier->usage().at(1).bytes, 4 * kMiB);
  EXPECT_GE(tier->usage().at(1).bytes, 3 * kMiB);
  for (int i = 600; i < 760; ++i) ASSERT_TRUE(memory.put(name(1, i), make_value(i, kSpacedBytes)));
  settle();
  drop_memory();
  tier->sweep();
  EXPECT_LE(tier->usage().at(1).bytes, 4 * kMiB);
  EXPECT_EQ(listed(2, 0, 100), 100);
}

TEST_F(DiskNamespaces, AFloodStaysInItsShareAndKeepsItsNewest) {
  options.bytes = 16 * kMiB;
  memory.limit = 4 * kMiB;
  for (int round = 0; round < 2; ++round) {
    reopen();
    tier->set_limits({{1, {.bytes = 4 * kMiB}}});
    if (round == 0) fill(2, 600);
    fill(1, 2048);
    EXPECT_EQ(listed(2, 0, 600), 600);
    EXPECT_LE(tier->usage().at(1).bytes, 4 * kMiB);
    EXPECT_EQ(listed(1, 2048 - 128, 2048), 128);
  }
}

}  // namespace
}  // namespace npukit::store
