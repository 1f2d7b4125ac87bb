// Hit rates: floors on real traces, and never a point under LRU on anything else.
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
      {"agents", Workload().agents(600, 12, 20, 10)},
      {"system prompt", Workload().chat(1000, 100, 2, 20)},
      {"scans", Workload().chat(500, 40, 4).loop(400, 1).chat(500, 40, 4).loop(100, 2)},
      {"loop", Workload().loop(62, 20)},
      {"sweeps of keys", Workload().sweeps(1500, 1, 1, 30)},
      {"sweeps of equal prompts", Workload().sweeps(220, 10, 10, 40)},
      {"sweeps of any prompts", Workload().sweeps(150, 2, 30, 30)},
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

TEST(HitRate, BeatsLruWhereThePaceForetellsTheReturn) {
  EXPECT_GT(lead_over_lru(Workload().agents(2000, 30, 60, 8), 800), 5);
  EXPECT_GT(lead_over_lru(Workload().agents(5000, 150, 10, 5), 1200), 5);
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

// Calls a pool as an engine does. Each rank has its own keys for a block, one for each of its
// heads.
struct Engine {
  Key ranks = 1;
  Key heads = 1;
  std::size_t chunk = SIZE_MAX;  // A put has at most this many blocks.
  bool in_turns = false;         // Each rank puts all its chunks before the next rank begins.
  std::uint64_t hash_seed = 0;

  [[nodiscard]] std::vector<Key> keys(std::span<const Key> blocks, Key rank) const {
    std::vector<Key> result;
    for (const Key block : blocks) {
      for (Key head = 0; head < heads; ++head)
        result.push_back((block * ranks + rank) * heads + head);
    }
    return result;
  }

  [[nodiscard]] std::size_t look_up(const ModelPool& pool, std::span<const Key> blocks) const {
    std::size_t found = blocks.size();
    for (Key rank = 0; rank < ranks; ++rank) {
      found = std::min(found, pool.longest_prefix(keys(blocks, rank)) / heads);
    }
    return found;
  }

  void save(ModelPool& pool, std::span<const Key> blocks) const {
    const std::size_t chunks = blocks.empty() ? 0 : (blocks.size() - 1) / chunk + 1;
    for (std::size_t i = 0; i < chunks * ranks; ++i) {
      const auto rest = blocks.subspan((in_turns ? i % chunks : i / ranks) * chunk);
      const auto rank = static_cast<Key>(in_turns ? i / chunks : i % ranks);
      std::vector<Key> missing = keys(rest.first(std::min(chunk, rest.size())), rank);
      std::erase_if(missing, [&](Key key) { return pool.contains(key); });
      pool.put(missing);
    }
  }

  struct Percents {
    double hits;
    double readable;  // A decoder would find this much, once every rank has saved.
  };
  [[nodiscard]] Percents play(const Trace& trace, std::size_t space) const {
    ModelPool pool({.space = space * ranks * heads, .hash_seed = hash_seed});
    std::uint64_t hits = 0;
    std::uint64_t readable = 0;
    for (std::size_t i = 0; i < trace.size(); ++i) {
      const auto blocks = trace[i].first(std::min(trace[i].size(), space));
      const std::size_t found = look_up(pool, blocks);
      for (Key rank = 0; rank < ranks; ++rank) pool.get(keys(blocks.first(found), rank));
      save(pool, blocks.subspan(found));
      hits += found;
      readable += look_up(pool, blocks);
    }
    return {percent_of(trace, hits), percent_of(trace, readable)};
  }
};

TEST(HitRate, ARequestStaysUntilItsDecoderCanReadIt) {
  Workload workload;
  workload.agents(1000, 30, 60, 8);
  for (const Engine engine : {Engine{}, Engine{.ranks = 4}, Engine{.ranks = 2, .chunk = 16}}) {
    EXPECT_GT(engine.play(workload.trace(), 800).readable, 99.5) << engine.ranks << " ranks";
  }
}

TEST(HitRate, SweepsAreNotTakenForChunksAfterRealOnes) {
  Workload workload;
  workload.agents(300, 6, 60, 8).sweeps(150, 16, 16, 40);
  const Trace& trace = workload.trace();
  const double lru = percent_of(trace, lru_hit_blocks(trace, 800, TouchOrder::TailFirst));
  EXPECT_GT(Engine{.chunk = 16}.play(trace, 800).hits, lru - 1);
}

TEST(HitRate, HoldsWhenRanksPutInChunks) {
  Workload workload;
  workload.agents(2000, 30, 60, 8);
  const double whole = Engine{}.play(workload.trace(), 800).hits;
  for (const Engine engine : {Engine{.chunk = 16}, Engine{.ranks = 4, .chunk = 16}}) {
    EXPECT_GT(engine.play(workload.trace(), 800).hits, whole - 2) << engine.ranks << " ranks";
  }
  // Where a prompt ends with a full chunk, nothing shows that the next rank has begun.
  const Engine in_turns{.ranks = 4, .chunk = 16, .in_turns = true};
  EXPECT_GT(in_turns.play(workload.trace(), 800).hits, whole - 5);
}

struct Floor {
  const char* file;
  std::uint64_t space;
  double percent;
};

class RealTrace : public testing::TestWithParam<Floor> {
 protected:
  void SetUp() override {
    const auto folder = environment("NPUKIT_TEST_DATA");
    if (!folder) GTEST_SKIP() << "NPUKIT_TEST_DATA is not set";
    trace_ = must(store::read_trace(*folder + "/traces/" + GetParam().file));
  }

  [[nodiscard]] double hit_percent(const Engine& engine) const {
    return engine.play(trace_, GetParam().space).hits;
  }

 private:
  Trace trace_;
};

TEST_P(RealTrace, ReachesItsFloorAndStaysWithinAPointWithTwoRanks) {
  EXPECT_GE(hit_percent({}), GetParam().percent);
  EXPECT_GE(hit_percent({.ranks = 2, .hash_seed = 1}), GetParam().percent - 1);
  if (GetParam().space == 1000 || GetParam().space == 4000) {
    EXPECT_GE(hit_percent({.ranks = 4, .chunk = 16}), GetParam().percent);
  }
  // So many keys overflow the ghost table.
  if (GetParam().space == 5000) {
    EXPECT_GE(hit_percent({.heads = 4}), GetParam().percent - 1);
  }
}

constexpr const char* kChat = "conversation_trace.jsonl";
constexpr const char* kAgents = "agent_trace.jsonl.gz";
std::string name_of(const testing::TestParamInfo<Floor>& test) {
  return std::to_string(test.param.space);
}

INSTANTIATE_TEST_SUITE_P(Chat, RealTrace,
                         testing::Values(Floor{kChat, 2000, 10}, Floor{kChat, 5000, 16},
                                         Floor{kChat, 10'000, 22.5}, Floor{kChat, 30'000, 32.6}),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Agents, RealTrace,
                         testing::Values(Floor{kAgents, 1000, 9}, Floor{kAgents, 2000, 27},
                                         Floor{kAgents, 4000, 54}, Floor{kAgents, 8000, 78}),
                         name_of);

}  // namespace
}  // namespace npukit::test
