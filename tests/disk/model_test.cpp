// Random calls, checked against a map.
#include <latch>
#include <random>
#include <thread>

#include "disk/fixture.h"

namespace npukit::store {
namespace {

using test::succeeded;

class Model : public DiskTest {
 protected:
  using Values = std::map<std::string, std::string>;

  // A miss is allowed unless `lossless`. A stale or removed value never is.
  void step(std::mt19937& random, int first_key, Values& model, bool lossless) {
    const std::string name = key(first_key + static_cast<int>(random() % 40));
    const auto choice = random() % 100;
    if (choice < 40) {
      const std::string bytes = make_value(random() % 4, std::size_t{37} << random() % 12);
      if (memory.put(name, bytes)) model[name] = bytes;
      if (lossless) settle();
    } else if (choice < 48) {
      const Status removed = remove(name);
      EXPECT_TRUE(removed || removed.error().code == ErrorCode::NotFound);
      const bool known = model.erase(name) == 1;
      EXPECT_TRUE(!lossless || removed.has_value() == known);
    } else if (choice < 60) {
      const Status moved = act(choice < 54 ? Action::Evict : Action::Prefetch, name);
      EXPECT_TRUE(!lossless || moved.has_value() == model.contains(name));
    } else if (const auto bytes = get(name)) {
      EXPECT_TRUE(model.contains(name) && model[name] == *bytes) << name;
    } else {
      EXPECT_FALSE(lossless && model.contains(name)) << name;
    }
  }

  void run(bool lossless) {
    std::mt19937 random(7);
    Values model;
    open();
    for (int i = 1; i <= 1500 && !HasFailure(); ++i) {
      step(random, 0, model, lossless);
      if (i % 100 == 0) reopen();
      if (i % 640 == 0) {
        ASSERT_TRUE(succeeded(clear()));
        model.clear();
      }
      ASSERT_LE(tier->stats().used_bytes, options.bytes);
    }
    reopen();
    EXPECT_GT(tier->stats().objects, 0U);
    EXPECT_EQ(announced(), tier->stats().objects);
    EXPECT_EQ(tier->stats().used_bytes, folder_bytes());
  }
};

TEST_F(Model, ALargeDiskLosesNothing) {
  memory.limit = 200 * kKiB;
  run(true);
}

TEST_F(Model, ASmallDiskNeverGivesAStaleValue) {
  memory.limit = 200 * kKiB;
  options.bytes = 300 * kKiB;
  options.staging_bytes = 256 * kKiB;
  run(false);
}

using Concurrent = Model;

TEST_F(Concurrent, ThreadsSeeOnlyTheirLatestValues) {
  memory.limit = 400 * kKiB;
  memory.aligned = false;
  options.bytes = kMiB;
  options.staging_bytes = 256 * kKiB;
  open();
  std::vector<Values> models(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(models.size());
    for (int t = 0; t < 4; ++t) {
      threads.emplace_back([&, t] {
        std::mt19937 random(t);
        for (int i = 0; i < 800; ++i) {
          step(random, t * 40, models[t], false);
          get(key(static_cast<int>(random() % 160)));  // Races with the key's owner.
        }
      });
    }
  }
  EXPECT_EQ(tier->stats().damaged, 0U);
  reopen();
  EXPECT_GT(tier->stats().objects, 0U);
  for (int i = 0; i < 160; ++i) {
    const Values& model = models[i / 40];
    const auto bytes = get(key(i));
    EXPECT_TRUE(!bytes || (model.contains(key(i)) && model.at(key(i)) == *bytes)) << key(i);
  }
}

TEST_F(Concurrent, ReadersOfOneKeyRestoreItOnce) {
  constexpr std::size_t kSize = 2 * kMiB + 1;
  open();
  put_settled(0, 3, kSize);
  reopen();
  std::latch start(4);
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        start.arrive_and_wait();
        EXPECT_EQ(count_readable(0, 3, kSize), 3);
      });
    }
  }
  EXPECT_EQ(memory.reservations, 3);
  EXPECT_EQ(tier->stats().reads, 3U);
}

}  // namespace
}  // namespace npukit::store
