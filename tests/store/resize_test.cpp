#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "base/file.h"
#include "store/access.h"
#include "store/cache/cache.h"
#include "store/core/pages.h"
#include "store/fixture.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/resizing.h"
#include "support/emulation.h"
#include "topology/memory.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kItem = 4 * kKiB;

class Resize : public PoolTest {
 protected:
  static store::Pool& pool_of(Store& store) { return must(store::Access::cache(store))->pool; }
  static std::uint64_t capacity(Store& store) { return must(store.stats()).capacity_bytes; }

  // The pages that the kernel has for the pool's arenas, whoever maps them.
  static std::uint64_t resident_bytes(Store& store) {
    store::ArenaMappings& arenas = pool_of(store).arenas;
    std::uint64_t pages = 0;
    for (std::uint32_t arena = 0; arena < must(arenas.current()).size(); ++arena) {
      const auto range = arenas.address_range(arena);
      std::vector<unsigned char> present(range.size() / store::page_size());
      EXPECT_EQ(mincore(range.data(), range.size(), present.data()), 0);
      pages += std::ranges::count_if(present, [](unsigned char bits) { return (bits & 1) != 0; });
    }
    return pages * store::page_size();
  }

  static void put_each(Store& store, const Names& keys) {
    for (const std::string& key : keys) must(put(store, key, kItem));
  }

  // Runs `action` in the middle of a resize, on the resizer's thread.
  static void at_step(std::string_view step, std::function<void()> action) {
    static std::pair<std::string_view, std::function<void()>> pending;
    pending = {step, std::move(action)};
    store::crash_hook = [](const char* reached) {
      if (reached != pending.first) return;
      store::crash_hook = nullptr;
      pending.second();
    };
  }

  // Leaves one value, at the end of a pool of 1 MiB.
  static void put_at_the_end(Store& store, const std::string& key) {
    must(put(store, "filler", kMiB - kItem));
    must(put(store, key, kItem));
    must(store.remove("filler"));
  }
};

TEST_F(Resize, ShrinkingKeepsTheNewestValuesWithTheirSerialsAndTheirOrder) {
  Store store = open({.size = 256 * kItem});
  const Names keys = names("key", 256);
  put_each(store, keys);
  const std::uint64_t serial = must(store.info(keys.back()))->serial;

  must(store.resize(100 * kItem));
  EXPECT_EQ(capacity(store), 100 * kItem);
  EXPECT_EQ(must(store.check()), Names{});
  EXPECT_EQ(count_stored(store, {keys.begin() + 156, keys.end()}), 100);
  EXPECT_EQ(must(store.stats()).evictions, 156);
  EXPECT_EQ(must(store.info(keys.back()))->serial, serial);

  put_each(store, names("later", 30));
  EXPECT_EQ(count_stored(store, keys), 70);
  for (std::size_t i = 186; i < 256; ++i) EXPECT_TRUE(holds(store, keys[i], kItem));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, AValueThatWasReadOutlastsNewerOnes) {
  Store store = open({.size = 256 * kItem});
  put_each(store, names("key", 256));
  EXPECT_TRUE(holds(store, "key3", kItem));
  must(store.resize(10 * kItem));
  EXPECT_TRUE(holds(store, "key3", kItem));
  EXPECT_EQ(must(store.stats()).objects, 10);
}

TEST_F(Resize, AScatteredValueMovesWhole) {
  Store store = open({.size = 256 * kItem});
  const Names keys = names("key", 256);
  put_each(store, keys);
  for (std::size_t i = 0; i < keys.size(); i += 2) must(store.remove(keys[i]));
  must(put(store, "scattered", 40 * kItem - 1));
  ASSERT_GT(must(store.view("scattered")).pieces().size(), 1);
  must(store.resize(200 * kItem));
  EXPECT_TRUE(holds(store, "scattered", 40 * kItem - 1));
  for (std::size_t i = 1; i < keys.size(); i += 2) EXPECT_TRUE(holds(store, keys[i], kItem));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, TheMemoryReturnsWhileAStoppedClientHasItMapped) {
  Store store = open({.size = 64 * kMiB});
  must(put(store, "key", 60 * kMiB));
  Child reader([&] {
    Store own = open();
    EXPECT_TRUE(holds(own, "key", 60 * kMiB));
    raise(SIGSTOP);
    must(put(own, "after", 90 * kMiB));
  });
  ASSERT_TRUE(reader.wait_until_stopped());
  must(store.resize(8 * kMiB));
  EXPECT_LE(resident_bytes(store), 12 * kMiB);
  must(store.resize(96 * kMiB));
  EXPECT_GE(resident_bytes(store), 96 * kMiB);
  reader.resume();
  EXPECT_EQ(reader.wait(), 0);
  EXPECT_TRUE(holds(store, "after", 90 * kMiB));
}

TEST_F(Resize, AClientThatIsStillMappingThePoolTakesNothingBack) {
  Store store = open({.size = 2 * kMiB});
  for (int round = 0; round < 5; ++round) {
    must(open().resize(200 * kMiB));
    must(open().resize(2 * kMiB));
    EXPECT_LE(resident_bytes(store), 6 * kMiB);
  }
}

TEST_F(Resize, AViewOrADraftHoldsItsMemoryUntilItIsReleased) {
  Store store = open({.size = kMiB, .timeout = 20ms});
  put_at_the_end(store, "viewed");
  must(store.resize(2 * kMiB));
  std::optional view = must(store.view("viewed"));
  const Status refused = store.resize(kMiB / 2);
  ASSERT_TRUE(failed_with(refused, ErrorCode::Timeout));
  EXPECT_NE(refused.error().message.find("has 1 MiB, and could not shrink"), std::string::npos);
  EXPECT_EQ(must(store.stats()).free_bytes, kMiB - kItem);
  EXPECT_EQ(std::memcmp(view->pieces()[0].data, value_for("viewed", kItem).data(), kItem), 0);
  view.reset();
  must(store.resize(kMiB / 2));
  EXPECT_TRUE(holds(store, "viewed", kItem));

  const std::string_view key = "draft";
  const Bytes value = value_for(key, kMiB / 4);
  const Draft draft = must(store.draft_batch({&key, 1}, std::array{kMiB / 4}).front());
  EXPECT_TRUE(failed_with(store.resize(kMiB / 4), ErrorCode::Timeout));
  const ConstPiece whole{value.data(), value.size()};
  must(store.write_batch(std::array{WriteItem{draft, 0, {&whole, 1}}}).front());
  must(store.commit_batch({&draft, 1}).front());
  EXPECT_TRUE(holds(store, key, kMiB / 4));
  must(store.resize(kMiB / 4));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, AViewThatBeginsDuringAMoveStaysValid) {
  for (const char* step : {"move: copied", "move: about to switch", "move: switched"}) {
    Store store = open({.size = kMiB, .timeout = 20ms});
    put_at_the_end(store, "key");
    std::optional<View> view;
    at_step(step, [&] { view = must(store.view("key")); });
    EXPECT_TRUE(failed_with(store.resize(kMiB / 2), ErrorCode::Timeout));
    put_each(store, names("later", 600));
    EXPECT_EQ(must(store.check()), Names{});
    EXPECT_EQ(std::memcmp(view->pieces()[0].data, value_for("key", kItem).data(), kItem), 0);
    view.reset();
    EXPECT_TRUE(nothing_is_lost(store));
  }
}

TEST_F(Resize, AValueThatIsReplacedDuringTheCopyDoesNotComeBack) {
  Store store = open({.size = kMiB});
  put_at_the_end(store, "key");
  const Bytes newer = value_for("newer", kItem);
  at_step("move: copied", [&] {
    must(store.remove("key"));
    must(store.put("key", newer));
  });
  must(store.resize(kMiB / 2));
  EXPECT_EQ(must(store.get("key")), newer);
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, APutThatIsTooLargeForTheNewSizeEvictsNothing) {
  Store store = open({.size = kMiB});
  put_each(store, names("key", 256));
  at_step("move: copied",
          [&] { EXPECT_TRUE(failed_with(put(store, "large", kMiB / 2 + 1), ErrorCode::NoSpace)); });
  must(store.resize(kMiB / 2));
  EXPECT_EQ(must(store.stats()).objects, 128);
}

TEST_F(Resize, AStoppedResizerHoldsUpOnlyOtherResizers) {
  Store store = open({.size = kMiB, .timeout = 20ms});
  put_at_the_end(store, "key");
  Child resizer([&] {
    signal_at(SIGSTOP, "move: copied");
    must(open().resize(kMiB / 2));
  });
  ASSERT_TRUE(resizer.wait_until_stopped());
  must(put(store, "other", kItem));
  EXPECT_TRUE(holds(store, "key", kItem));
  EXPECT_EQ(must(store.check()), Names{});
  EXPECT_TRUE(failed_with(store.resize(2 * kMiB), ErrorCode::Busy));
  resizer.resume();
  EXPECT_EQ(resizer.wait(), 0);
  EXPECT_TRUE(holds(store, "key", kItem));
}

TEST_F(Resize, HundredsOfStepsUpNeedFewArenas) {
  Store store = open({.size = 64 * kKiB});
  for (std::uint64_t step = 2; step <= 400; ++step) {
    must(store.resize(step * 64 * kKiB));
    ASSERT_EQ(must(store.stats()).free_bytes, step * 64 * kKiB);
  }
  EXPECT_LE(segment_count(), 12);
  must(put(store, "all", 25 * kMiB));
  EXPECT_LE(must(store.view("all")).pieces().size(), 11);
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, RandomSizesUnderLoad) {
  Store store = open({.size = 4 * kMiB, .timeout = 60s});
  std::atomic<bool> done = false;
  std::vector<std::jthread> load;
  load.reserve(3);
  for (int seed = 0; seed < 3; ++seed) {
    load.emplace_back([&, seed] {
      Store own = open({.lend = 0, .timeout = 60s});
      for (std::mt19937_64 random(seed); !done;) ASSERT_TRUE(random_operation(own, random, 2000));
    });
  }
  std::mt19937_64 random(7);
  for (int step = 0; step < 150 && !HasFailure(); ++step) {
    const std::uint64_t size = kMiB + random() % (8 * kMiB);
    EXPECT_TRUE(succeeded(store.resize(size)));
    EXPECT_EQ(capacity(store), round_up(size, kPoolGranuleBytes));
    EXPECT_EQ(must(store.check()), Names{});
  }
  done = true;
  load.clear();
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, AResizerKilledAtRandomUnderLoadLeavesASoundPool) {
  Store store = open({.size = 4 * kMiB, .timeout = 60s});
  std::mt19937_64 random(3);
  for (int round = 0; round < 20; ++round) {
    Child resizer([&] {
      for (Store own = open();;) must(own.resize(kMiB + random() % (4 * kMiB)));
    });
    for (auto steps = 200 + random() % 600; steps > 0; --steps) {
      ASSERT_TRUE(random_operation(store, random, 2000));
    }
    ASSERT_EQ(resizer.kill(), Child::kKilled);
    ASSERT_EQ(must(store.check()), Names{});
  }
  must(store.resize(2 * kMiB));
  EXPECT_EQ(capacity(store), 2 * kMiB);
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, TheDefaultLimitOnKeysFollowsTheSize) {
  if (is_emulated()) GTEST_SKIP() << "the fixture gives emulated pools a max_objects";
  Store store = open({.size = 64 * kKiB});
  EXPECT_EQ(must(store.stats()).max_objects, 1024);
  must(store.resize(kMiB));
  must(put_all(store, names("key", 16384), 64));
  EXPECT_EQ(must(store.stats()).objects, 16384);
  must(store.resize(64 * kKiB));
  must(put_all(store, names("empty", 2000), 0));
  EXPECT_EQ(must(store.stats()).objects, 1024);
}

TEST_F(Resize, ASizeGrowsOnlyAPoolThatHasTheDefaultMemory) {
  Store first = open({});
  const std::uint64_t given = capacity(first);
  must(put(first, "key", kItem));
  Store smaller = open({.size = kMiB});
  EXPECT_EQ(capacity(smaller), given);
  Store larger = open({.size = given + kMiB});
  EXPECT_EQ(capacity(first), given + kMiB);
  EXPECT_TRUE(holds(larger, "key", kItem));
  Store late = open({.size = given + 2 * kMiB});
  must(first.lend(kMiB));
  EXPECT_EQ(capacity(late), given + kMiB);
}

TEST_F(Resize, LentMemoryChangesOnlyOnRequest) {
  Store first = open({.lend = kMiB});
  Store second = open({.lend = kMiB});
  Store sized = open({.size = 8 * kMiB});
  EXPECT_EQ(capacity(sized), 2 * kMiB);
  put_each(first, names("key", 512));
  must(sized.resize(kMiB / 2));
  EXPECT_TRUE(holds(second, "key511", kItem));
  Store restarted = open({.lend = kMiB});
  EXPECT_EQ(capacity(restarted), kMiB / 2);
  EXPECT_EQ(must(restarted.stats()).arenas.size(), 1);
}

TEST_F(Resize, AnIndexThatDoesNotKnowItsArenasEndsIsResized) {
  Store store = open({.size = kMiB});
  put_at_the_end(store, "key");
  pool_of(store).index.header.resize.tails[0].last_extent = 0;
  must(store.resize(kMiB / 2));
  EXPECT_TRUE(holds(store, "key", kItem));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Resize, ImpossibleSizesChangeNothing) {
  Store store = open({.size = kMiB});
  EXPECT_TRUE(failed_with(store.resize(0), ErrorCode::InvalidArgument));
  EXPECT_TRUE(failed_with(store.resize(UINT64_MAX), ErrorCode::InvalidArgument));
  EXPECT_TRUE(failed_with(store.resize(kMiB << 25), ErrorCode::OutOfMemory));
  EXPECT_EQ(capacity(store), kMiB);
  EXPECT_EQ(segment_count(), 2);
  EXPECT_TRUE(failed_with(open({.size = kMiB, .private_pool = true}).resize(2 * kMiB),
                          ErrorCode::Unsupported));
}

TEST_F(Resize, ReservedHugePagesGoBackToTheHost) {
  const std::uint64_t huge = topology::reserved_huge_page_size();
  if (huge == 0) GTEST_SKIP() << "vm.nr_hugepages is 0";
  const auto free_pages = [] {
    const std::string text = must(read_file("/proc/meminfo"));
    return std::stoull(text.substr(text.find("HugePages_Free:") + 15));
  };
  Store store = open({.size = 4 * huge});
  must(put(store, "filler", 3 * huge));
  must(put(store, "key", huge));
  const auto before = free_pages();
  must(store.resize(huge + huge / 2));
  EXPECT_EQ(free_pages(), before + 2);
  must(store.resize(4 * huge));
  EXPECT_EQ(free_pages(), before);
  must(put(store, "rest", 3 * huge));
  EXPECT_TRUE(holds(store, "key", huge));
}

TEST(Level, NodesEndAsEvenAsTheyCanWithoutGoingTheOtherWay) {
  using store::level;
  using Sizes = store::NodeSizes;
  EXPECT_EQ(level({{0, 256}, {1, 0}}, 2048), (Sizes{{0, 1024}, {1, 1024}}));
  EXPECT_EQ(level({{0, 1024}, {1, 0}, {4, 64}}, 1536), (Sizes{{0, 1024}, {1, 256}, {4, 256}}));
  EXPECT_EQ(level({{0, 1024}, {1, 1024}, {2, 64}}, 576), (Sizes{{0, 256}, {1, 256}, {2, 64}}));
  EXPECT_EQ(level({{0, 1024}, {1, 1024}}, 64), (Sizes{{0, 64}, {1, 0}}));
}

}  // namespace
}  // namespace npukit::test
