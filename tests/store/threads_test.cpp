#include <atomic>

#include "store/fixture.h"

namespace npukit::test {
namespace {

class Concurrent : public PoolTest {
 protected:
  static void on_threads(int count, const std::function<void(int)>& body) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
  }

  static constexpr std::chrono::seconds kLongTimeouts{60};
};

TEST_F(Concurrent, EveryKindOfCallUnderEviction) {
  Store store = open({.lend = kMiB, .timeout = kLongTimeouts});
  on_threads(6, [&](int thread) {
    std::mt19937_64 random(thread);
    for (int step = 0; step < 1500; ++step) {
      ASSERT_TRUE(random_operation(store, random, 500));
      if (step % 500 != 100 + thread) continue;
      must(store.keys());
      must(store.stats());
      if (thread == 0) must(store.lend(64 * kKiB));
    }
  });
  EXPECT_GT(must(store.stats()).evictions, 1000);
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Concurrent, ValuesThatAResizeMovesAreNeverMissedOrWrong) {
  constexpr std::size_t kSize = 3000;
  Store store = open({.size = kMiB, .timeout = kLongTimeouts});
  for (int round = 0; round < 10; ++round) {
    // These lie at the pool's end, and all fit in what stays.
    must(store.clear());
    must(store.resize(kMiB));
    must(put(store, "filler", 600 * kKiB));
    const Names keys = names("key", 100);
    must(put_all(store, keys, kSize));
    must(store.remove("filler"));
    std::atomic<bool> done = false;
    on_threads(3, [&](int thread) {
      for (std::size_t i = 0; thread != 0 && !done; i += thread) {
        ASSERT_TRUE(holds(store, keys[i % keys.size()], kSize));
      }
      if (thread == 0) {
        EXPECT_TRUE(succeeded(store.resize(400 * kKiB)));
      }
      done = true;
    });
    ASSERT_EQ(count_stored(store, keys), keys.size());
  }
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Concurrent, StoredKeysAreNeverMissedWhileTheTableGrowsAndChurns) {
  Store store = open({.size = 8 * kMiB, .timeout = kLongTimeouts});
  const Names steady = names("steady", 300);
  must(put_all(store, steady, 8));
  std::atomic<bool> done = false;
  on_threads(3, [&](int thread) {
    if (thread != 0) {
      while (!done) ASSERT_EQ(count_stored(store, steady), steady.size());
      return;
    }
    for (int round = 0; round < 300; ++round) {
      const Names keys = names("round" + std::to_string(round) + "-", 100);
      EXPECT_TRUE(succeeded(put_all(store, keys, 8)));
      if (round % 2 == 0) store.remove_batch(views_of(keys));
    }
    done = true;
  });
}

TEST_F(Concurrent, BurstsOfLargePutsIntoAFullPoolAllSucceed) {
  Store store = open({.size = 3 * kMiB, .timeout = kLongTimeouts});
  on_threads(6, [&](int thread) {
    for (int round = 0; round < 8; ++round) {
      const Names keys = names(std::to_string(thread) + "/" + std::to_string(round) + "/", 3);
      ASSERT_TRUE(succeeded(put_all(store, keys, 1200 * kKiB)));
      const auto value = store.get(keys[0]);
      ASSERT_TRUE(!value || *value == value_for(keys[0], 1200 * kKiB));
    }
  });
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Concurrent, APutOfTheWholePoolIsNotStarvedBySmallOnes) {
  Store store = open({.size = 2 * kMiB, .timeout = kLongTimeouts});
  const Bytes bytes(2 * kMiB);
  std::atomic<bool> done = false;
  on_threads(8, [&](int thread) {
    for (int round = 0; thread == 0 ? round < 5 : !done; ++round) {
      const auto value = std::span(bytes).first(thread == 0 ? 2 * kMiB : 200 * kKiB);
      EXPECT_TRUE(succeeded(store.put(std::to_string(8 * round + thread), value)));
    }
    done = true;
  });
}

TEST_F(Concurrent, RacingPutsOfOneKeyAgreeOnOneValue) {
  Store store = open({.size = 8 * kMiB, .timeout = kLongTimeouts});
  const Names keys = names("key", 300);
  std::array<std::vector<std::size_t>, 4> sizes_seen;
  on_threads(sizes_seen.size(), [&](int thread) {
    for (const std::string& key : keys) {
      must(put(store, key, 1000 + thread));
      sizes_seen[thread].push_back(must(store.info(key))->size);
      ASSERT_TRUE(holds(store, key, sizes_seen[thread].back()));
    }
  });
  for (const auto& sizes : sizes_seen) EXPECT_EQ(sizes, sizes_seen[0]);
  EXPECT_TRUE(nothing_is_lost(store));
}

}  // namespace
}  // namespace npukit::test
