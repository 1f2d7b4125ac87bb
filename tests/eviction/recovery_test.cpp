// rebuild() and check() on state that a killed writer, or anything else, has damaged.
#include <gmock/gmock.h>

#include <algorithm>

#include "eviction/model_pool.h"
#include "eviction/workload.h"
#include "store/tiers/pool/eviction/policy_state.h"

namespace npukit::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

store::PolicyState& state_of(ModelPool& pool) {
  return *reinterpret_cast<store::PolicyState*>(pool.region().data());
}

void scribble(std::span<std::byte> bytes, std::size_t count, std::mt19937& random) {
  for (std::size_t i = 0; i < count; ++i) {
    bytes[random() % bytes.size()] = static_cast<std::byte>(random());
  }
}

TEST(Recovery, KeepsTheAgeOrderWhenEveryLinkIsLost) {
  ModelPool pool({.space = 8});
  pool.put(std::vector<Key>{1, 2, 3});
  pool.put(std::vector<Key>{4, 5});
  pool.get(std::vector<Key>{1});
  for (Key key = 1; key <= 5; ++key) pool.node(key).older = pool.node(key).newer = 0xffff'ffff;
  pool.node(5).used_at = 0;  // As if its put had only begun.
  std::ranges::fill(pool.region().first(sizeof(store::PolicyState)), std::byte{0xff});
  pool.policy().rebuild(pool.live());
  EXPECT_THAT(pool.problems(), IsEmpty());
  EXPECT_THAT(pool.eviction_order(), ElementsAre(3, 2, 4, 1, 5));
}

TEST(Recovery, KeepsTheAgeOrderOfStampsThatAreFarApart) {
  constexpr store::Stamp kWrap = store::Stamp{1} << 32;
  for (const store::Stamp latest : {kWrap + 9, 7 * kWrap + 1}) {
    ModelPool pool({.space = 8});
    pool.put(std::vector<Key>{1, 2, 3, 4});
    pool.node(2).used_at = kWrap - 5;
    pool.node(4).used_at = kWrap - 1;
    pool.node(1).used_at = kWrap + 3;
    pool.node(3).used_at = latest;
    pool.policy().advance_clock(latest);
    pool.policy().rebuild(pool.live());
    EXPECT_THAT(pool.eviction_order(), ElementsAre(2, 4, 1, 3));
  }
}

TEST(Recovery, KeepsTheAgeOrderWhenARebuildHasDiedHalfway) {
  const std::vector<Key> oldest_first{4, 3, 2, 1};
  for (std::size_t reached = 0; reached <= oldest_first.size(); ++reached) {
    ModelPool pool({.space = 8});
    pool.put(std::vector<Key>{1, 2, 3, 4});
    store::PolicyState& state = state_of(pool);
    state.rebuild_stamp = state.clock + 1;
    for (std::size_t i = 0; i < reached; ++i) pool.node(oldest_first[i]).used_at = ++state.clock;
    pool.policy().rebuild(pool.live());
    EXPECT_THAT(pool.problems(), IsEmpty());
    EXPECT_EQ(pool.eviction_order(), oldest_first);
  }
}

TEST(Recovery, KeepsWhatWasLearnt) {
  Workload workload;
  workload.documents(3000);
  ModelPool intact({.space = 500});
  ModelPool rebuilt({.space = 500});
  workload.play(intact);
  workload.play(rebuilt);
  rebuilt.policy().rebuild(rebuilt.live());
  const auto worth = [](ModelPool& pool) { return state_of(pool).model.worth(store::kColumns, 1); };
  EXPECT_GT(worth(rebuilt), 0);
  EXPECT_EQ(worth(rebuilt), worth(intact));
  EXPECT_NEAR(workload.play(rebuilt), workload.play(intact), 1);
}

TEST(Recovery, RebuildsFromScribbledState) {
  std::mt19937 random(3);
  Workload workload;
  workload.documents(100).chat(50, 5, 4);
  ModelPool pool({.space = 100, .max_objects = 800});
  for (int round = 0; round < 120; ++round) {
    workload.play(pool);
    ASSERT_THAT(pool.problems(), IsEmpty()) << "in round " << round;
    // From a byte or two of the header to nearly all of the state, and some ghosts.
    const std::size_t reach = std::size_t{64} << round % 13;
    scribble(pool.region().first(reach), 1 + random() % (round % 5 == 0 ? reach : 4), random);
    for (Key key = 0; key < workload.trace().distinct_blocks(); ++key) {
      if (!pool.contains(key) || random() % 8 != 0) continue;
      scribble(std::as_writable_bytes(std::span(&pool.node(key), 1)), 8, random);
    }
    EXPECT_THAT(pool.problems(), testing::Not(IsEmpty())) << "in round " << round;
    pool.policy().rebuild(pool.live());
    ASSERT_THAT(pool.problems(), IsEmpty()) << "in round " << round;
  }
}

TEST(Recovery, CheckNamesWhatIsWrong) {
  ModelPool pool({.space = 8});
  pool.put(std::vector<Key>{1, 2, 3, 4});
  const store::PolicyNode sound = pool.node(2);

  pool.node(2).newer = 4'000'000'000;
  EXPECT_THAT(pool.problems(), Contains(HasSubstr("entry 4000000000, which is not live")));
  pool.node(2).newer = sound.older;  // A cycle.
  EXPECT_THAT(pool.problems(), Contains(HasSubstr("belongs elsewhere")));
  pool.node(2) = sound;
  pool.node(2).used_at = 1000;
  EXPECT_THAT(pool.problems(), Contains(HasSubstr("out of order")));
  pool.node(2) = sound;
  pool.node(2).weight = 1;
  EXPECT_THAT(pool.problems(), ElementsAre(HasSubstr("sizes do not add up")));
}

}  // namespace
}  // namespace npukit::test
