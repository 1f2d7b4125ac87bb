// Hit rates: floors on a real trace, and never a point under LRU on anything else.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/environment.h"
#include "eviction/model_pool.h"
#include "eviction/workload.h"
#include "store/tools/replay/lru.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using store::TouchOrder;
using store::Trace;

// In points, against the better of the two kinds of LRU.
double lead_over_lru(const Workload& workload, std::uint64_t space) {
  const Trace& trace = workload.trace();
  const std::uint64_t lru = std::max(lru_hit_blocks(trace, space, TouchOrder::HeadFirst),
                                     lru_hit_blocks(trace, space, TouchOrder::TailFirst));
  ModelPool pool({.space = space});
  return workload.play(pool) - percent_of(trace, lru);
}

TEST(HitRate, IsNeverAPointUnderLru) {
  const std::map<std::string, Workload> workloads{
      {"chat", Workload().chat(2000, 60, 4)},
      {"short chat", Workload().chat(200, 20, 4)},
      {"long sessions", Workload().chat(600, 6, 15, 8)},
      {"system prompt", Workload().chat(1000, 100, 2, 20)},
      {"scans", Workload().chat(500, 40, 4).loop(400, 1).chat(500, 40, 4).loop(100, 2)},
      {"loop", Workload().loop(62, 20)},
      {"single keys", Workload().popular_keys(15'000, 1)},
      {"unrelated keys", Workload().popular_keys(4000, 4)},
      {"recency", Workload().used_twice(1000, 10).used_twice(1000, 100)},
      {"frequency to recency", Workload().documents(600).used_twice(600, 28)},
      {"frequency to slow recency", Workload().documents(1000).used_twice(800, 120)},
      {"recency to frequency", Workload().used_twice(600, 28).documents(1000)},
      {"new favourites", Workload().documents(600).documents(600).documents(600)},
  };
  for (const auto& [name, workload] : workloads) {
    for (const std::uint64_t space : {10, 100, 500, 2000}) {
      EXPECT_GT(lead_over_lru(workload, space), -1) << name << ", room for " << space;
    }
  }
}

TEST(HitRate, MatchesLruWhereOneBlockOfRoomDecides) {
  Workload workload;
  workload.chat(100, 4, 4).used_twice(500, 6);
  for (std::uint64_t space = 96; space <= 120; ++space) {
    EXPECT_GT(lead_over_lru(workload, space), -1) << "room for " << space;
  }
}

TEST(HitRate, BeatsLruWhereReuseForetellsReuse) {
  EXPECT_GT(lead_over_lru(Workload().documents(4000), 500), 5);
  EXPECT_GT(lead_over_lru(Workload().popular_keys(30'000, 1), 500), 3);
  EXPECT_GT(lead_over_lru(Workload().used_twice(1000, 28).documents(4000), 500), 3);
}

TEST(HitRate, FollowsAPoolThatGrows) {
  Workload workload;
  workload.documents(4000);
  ModelPool grown({.space = 300});
  ModelPool large({.space = 1500});
  workload.play(grown);
  workload.play(large);
  grown.grow(1200);
  workload.play(grown);
  workload.play(large);
  EXPECT_NEAR(workload.play(grown), workload.play(large), 1);
}

struct Floor {
  std::uint64_t space;
  double percent;
};

class ConversationTrace : public testing::TestWithParam<Floor> {
 protected:
  enum class Ranks { One, TwoInTurn, TwoInterleaved };

  void SetUp() override {
    const auto folder = environment("NPUKIT_TEST_DATA");
    if (!folder) GTEST_SKIP() << "NPUKIT_TEST_DATA is not set";
    trace_ = must(store::read_trace(*folder + "/traces/conversation_trace.jsonl"));
  }

  [[nodiscard]] double hit_percent(Ranks ranks, std::uint64_t hash_seed = 0) const {
    const Key copies = ranks == Ranks::One ? 1 : 2;
    ModelPool pool({.space = GetParam().space * copies, .hash_seed = hash_seed});
    std::uint64_t hits = 0;
    for (std::size_t i = 0; i < trace_.size(); ++i) {
      std::vector<std::vector<Key>> batches(ranks == Ranks::TwoInTurn ? 2 : 1);
      for (const Key block : trace_[i]) {
        for (Key rank = 0; rank < copies; ++rank) {
          batches[rank % batches.size()].push_back(block * copies + rank);
        }
      }
      const std::size_t keys_per_block = copies / batches.size();
      const std::size_t found =
          std::min(pool.longest_prefix(batches.front()), pool.longest_prefix(batches.back())) /
          keys_per_block;
      for (const auto& keys : batches) pool.get(std::span(keys).first(found * keys_per_block));
      for (const auto& keys : batches) pool.put(std::span(keys).subspan(found * keys_per_block));
      hits += found;
    }
    return percent_of(trace_, hits);
  }

 private:
  Trace trace_;
};

TEST_P(ConversationTrace, ReachesItsFloorWhateverTheHashes) {
  for (const std::uint64_t seed : {0, 1}) {
    EXPECT_GE(hit_percent(Ranks::One, seed), GetParam().percent);
  }
}

TEST_P(ConversationTrace, StaysWithinAPointWithTwoRanks) {
  EXPECT_GE(hit_percent(Ranks::TwoInTurn), GetParam().percent - 1);
  EXPECT_GE(hit_percent(Ranks::TwoInterleaved), GetParam().percent - 1);
}

INSTANTIATE_TEST_SUITE_P(Space, ConversationTrace,
                         testing::Values(Floor{2000, 10}, Floor{5000, 16}, Floor{10'000, 21.5},
                                         Floor{30'000, 32.4}),
                         [](const auto& test) { return std::to_string(test.param.space); });

}  // namespace
}  // namespace npukit::test
