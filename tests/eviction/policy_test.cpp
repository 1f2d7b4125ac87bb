// The policy's contract: the order of eviction, and the memory that it takes.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/file.h"
#include "base/size.h"
#include "base/text.h"
#include "eviction/model_pool.h"
#include "eviction/workload.h"

namespace npukit::test {
namespace {

using Keys = std::vector<Key>;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr Key kUnusedKey = 100'000;

Keys keys_from(Key first, std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

// Teaches the policy that reused blocks are worth far more than new ones.
void train(ModelPool& pool) { Workload().documents(2000).play(pool); }

// What mincore counts in. Under QEMU, sysconf may claim more.
std::size_t kernel_page_bytes() {
  const std::string mappings = read_file("/proc/self/smaps").value();
  return std::stoul(std::string(field_of(mappings, "KernelPageSize:").value_or(""))) * kKiB;
}

std::size_t resident_bytes(std::span<std::byte> region) {
  const std::size_t page = kernel_page_bytes();
  std::vector<unsigned char> pages(region.size() / page);
  EXPECT_EQ(mincore(region.data(), region.size(), pages.data()), 0);
  return page * std::ranges::count_if(pages, [](unsigned char flags) { return flags & 1; });
}

TEST(Policy, ZerosAreAnEmptyOrder) {
  ModelPool pool({.space = 4});
  EXPECT_EQ(resident_bytes(pool.region()), 0);
  EXPECT_EQ(pool.policy().victim(), 0);
  EXPECT_THAT(pool.problems(), IsEmpty());
}

TEST(Policy, StartsAsLruAndEvictsATailBeforeItsHead) {
  ModelPool pool({.space = 8});
  pool.put(Keys{1, 2, 3});
  pool.put(Keys{4, 5});
  pool.put(Keys{6});
  pool.get(Keys{1, 2});
  pool.remove(6);
  EXPECT_THAT(pool.eviction_order(), ElementsAre(3, 5, 4, 2, 1));
}

TEST(Policy, APutOfAStoredKeyMakesItRecentButIsNoReuse) {
  ModelPool pool({.space = 8});
  pool.put(Keys{1, 2});
  pool.put(Keys{3});
  pool.put(Keys{1, 4, 1, 4, 2});
  EXPECT_EQ(pool.node(1).grade, store::Usage::kNew);
  EXPECT_THAT(pool.problems(), IsEmpty());
  EXPECT_THAT(pool.eviction_order(), ElementsAre(3, 2, 4, 1));
}

TEST(Policy, RemembersEvictedKeysButNotRemovedOnes) {
  ModelPool pool({.space = 8});
  pool.put(Keys{1});
  pool.put(Keys{2});
  ASSERT_EQ(pool.evict(), 1);
  pool.remove(2);
  for (Key key = 10; key < 300; ++key) pool.put(Keys{key});
  pool.put(Keys{1});
  pool.put(Keys{2});
  EXPECT_GT(pool.node(1).grade, store::Usage::kNew);
  EXPECT_EQ(pool.node(2).grade, store::Usage::kNew);
}

TEST(Policy, AnotherRanksReadIsNoReturn) {
  ModelPool pool({.space = 400});
  train(pool);
  const Keys keys = keys_from(kUnusedKey, 10);
  pool.put(keys);
  for (int rank = 0; rank < 8; ++rank) pool.get(keys);
  EXPECT_EQ(pool.node(kUnusedKey).grade, store::Usage::kNew);
}

TEST(Policy, LearnsThatAPutExtendsThePrefixJustRead) {
  ModelPool pool({.space = 16});
  for (const std::size_t length : {2, 4, 6, 8}) pool.serve(keys_from(1, length));
  pool.put(Keys{20});
  EXPECT_THAT(pool.eviction_order(), ElementsAre(8, 7, 6, 5, 4, 3, 2, 1, 20));
}

TEST(Policy, EvictsTheRanksTailsInTurn) {
  ModelPool pool({.space = 16});
  for (Key key = 100; key < 5000; ++key) pool.put(Keys{key});
  for (const Key first : {1, 11}) pool.put(keys_from(first, 3));
  pool.put(Keys{30});
  for (const Key first : {1, 11}) pool.get(keys_from(first, 3));
  pool.put(Keys{30});
  pool.put(Keys{31, 32});
  Keys depths = pool.eviction_order();
  std::erase_if(depths, [](Key key) { return key >= 30; });
  for (Key& key : depths) key %= 10;
  EXPECT_THAT(depths, ElementsAre(3, 3, 2, 2, 1, 1));
}

TEST(Policy, LeavesNoGapInAPrefixOnceItHasLeftLru) {
  ModelPool pool({.space = 300});
  Workload workload;
  workload.chat(3000, 100, 4).play(pool);
  const store::Trace& trace = workload.trace();
  for (std::size_t i = 0; i < trace.size(); ++i) {
    const auto rest = trace[i].subspan(pool.longest_prefix(trace[i]));
    ASSERT_TRUE(std::ranges::none_of(rest, [&](Key key) { return pool.contains(key); })) << i;
  }
}

TEST(Policy, SparesTheLatestPutWhileOlderEntriesRemain) {
  ModelPool pool({.space = 400});
  train(pool);
  pool.put(keys_from(kUnusedKey, 100));
  for (int i = 0; i < 250; ++i) ASSERT_LT(pool.evict(), kUnusedKey);
}

TEST(Policy, OffersEveryOtherEntryBeforeAPostponedOne) {
  ModelPool pool({.space = 400});
  train(pool);
  const std::size_t live = pool.live().size();
  std::set<store::EntryId> offered;
  for (std::size_t i = 0; i < live; ++i) {
    const store::EntryId id = pool.policy().victim();
    ASSERT_TRUE(offered.insert(id).second) << "after " << i;
    pool.policy().postpone(id);
  }
  EXPECT_THAT(pool.problems(), IsEmpty());
}

TEST(Policy, KeepsItsInvariantsUnderRandomCallsAndSizes) {
  std::mt19937 random(7);
  ModelPool pool({.space = 200});
  for (int step = 0; step < 30'000; ++step) {
    Keys keys(1 + random() % 4);
    for (Key& key : keys) key = random() % (1 + random() % 1000);
    const auto stored = std::span(keys).first(pool.longest_prefix(keys));
    if (const auto choice = random() % 16; choice == 0 && !stored.empty()) {
      pool.remove(stored.front());
    } else if (choice == 1 && pool.policy().victim() != 0) {
      pool.policy().postpone(pool.policy().victim());
    } else if (choice < 10) {
      pool.get(stored);
    } else {
      pool.put(keys, random() % 8 == 0 ? 0 : std::uint64_t{512} << random() % 8);
    }
    if (step == 15'000) pool.grow(200);
    if (step % 100 == 0) {
      ASSERT_THAT(pool.problems(), IsEmpty()) << "at step " << step;
    }
  }
}

TEST(Policy, TouchesMemoryForTheLiveKeysOnly) {
  for (const std::uint64_t space : {10, 60'000}) {
    ModelPool pool({.space = space, .max_objects = 100'000'000});
    for (Key key = 0; key < 120'000; key += 10) pool.put(keys_from(key, 10));
    EXPECT_LE(pool.policy().touched_bytes(), 40 * space + kMiB + 192 * kKiB);
    EXPECT_LE(resident_bytes(pool.region()),
              pool.policy().touched_bytes() + 32 * kernel_page_bytes());
  }
}

}  // namespace
}  // namespace npukit::test
