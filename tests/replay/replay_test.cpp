#include "store/tools/replay/replay.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <limits>
#include <numeric>

#include "base/environment.h"
#include "npukit/store.h"
#include "store/tools/replay/block_contents.h"
#include "support/process.h"
#include "support/results.h"

namespace npukit::store {
namespace {

using test::failed_with;
using test::must;

Trace trace_of(const std::vector<std::vector<BlockId>>& requests) {
  Trace trace;
  for (const auto& request : requests) trace.add_request(request);
  return trace;
}

std::vector<BlockId> first_blocks(std::size_t count) {
  std::vector<BlockId> blocks(count);
  std::iota(blocks.begin(), blocks.end(), 0);
  return blocks;
}

std::vector<std::byte> bytes_of(const BlockContents& contents, BlockId id) {
  const std::uint64_t label = BlockContents::label_of(id);
  std::vector<ConstPiece> pieces(contents.pieces_per_block());
  contents.describe(label, pieces);
  std::vector<std::byte> bytes;
  for (const ConstPiece& piece : pieces) {
    const auto* data = static_cast<const std::byte*>(piece.data);
    bytes.insert(bytes.end(), data, data + piece.size);
  }
  return bytes;
}

// Other tests replay at the same time, so each finds its own pool by an unusual capacity.
std::vector<std::string> pools_with_capacity(std::uint64_t bytes) {
  std::vector<std::string> names;
  for (const PoolListing& pool : must(list_pools())) {
    if (pool.capacity_bytes == bytes) names.push_back(pool.name);
  }
  return names;
}

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name), before_(environment(name)) {
    setenv(name, value, 1);
  }
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

TEST(BlockContents, NoticesAnyWrongByteOrBlock) {
  for (const std::size_t size : {1, 8, 9, 100, 4096, 262'152, 600'001}) {
    const BlockContents contents(size);
    std::vector<std::byte> block = bytes_of(contents, 5);
    ASSERT_EQ(block.size(), size);
    EXPECT_TRUE(contents.matches(5, block));
    EXPECT_FALSE(contents.matches(6, block));
    for (const std::size_t at : {std::size_t{0}, size / 2, size - 1}) {
      block[at] ^= std::byte{1};
      EXPECT_FALSE(contents.matches(5, block)) << "byte " << at << " of " << size;
      block[at] ^= std::byte{1};
    }
  }
}

TEST(Replay, CountsLeadingBlocksAndReportsProgress) {
  std::vector<std::size_t> progress;
  const ReplayResult result =
      must(replay(trace_of({{0, 1, 2}, {0, 1, 3}, {}, {4, 1, 2}, {5, 5, 6, 5}, {5, 5, 6, 5}}),
                  {.blocks = 100, .block_size = 4096, .progress = [&](std::size_t done) {
                     progress.push_back(done);
                   }}));
  EXPECT_EQ(result.requests, 6);
  EXPECT_EQ(result.blocks, 17);
  EXPECT_EQ(result.hit_blocks, 6);
  EXPECT_EQ(result.lru_hit_blocks, 6);
  EXPECT_EQ(result.corrupt_blocks, 0);
  EXPECT_THAT(progress, testing::ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Replay, HasRoomForExactlyTheBlocksAskedFor) {
  const Trace loop = trace_of({{0}, {1}, {2}, {3}, {4}, {0}, {1}, {2}, {3}, {4}});
  for (const std::uint64_t size : {1, 100, 4096, 70'001}) {
    EXPECT_EQ(must(replay(loop, {.blocks = 5, .block_size = size})).hit_blocks, 5) << size;
    EXPECT_EQ(must(replay(loop, {.blocks = 4, .block_size = size})).hit_blocks, 0) << size;
  }
}

TEST(Replay, KeepsTheHeadOfARequestLongerThanThePool) {
  const Trace trace = trace_of({first_blocks(50), first_blocks(50), first_blocks(50)});
  EXPECT_EQ(must(replay(trace, {.blocks = 8, .block_size = 64})).hit_blocks, 16);
  EXPECT_EQ(must(replay(trace, {.blocks = 1, .block_size = 64})).hit_blocks, 2);
}

TEST(Replay, ReadsLargeBlocksInSteps) {
  const ReplayResult result = must(replay(trace_of({first_blocks(3), first_blocks(3)}),
                                          {.blocks = 3, .block_size = 3 * kMiB + 1}));
  EXPECT_EQ(result.hit_blocks, 3);
  EXPECT_EQ(result.corrupt_blocks, 0);
}

TEST(Replay, CountsABlockThatReadsBackWrong) {
  Store store = must(Store::open({.size = 1237 * 64, .private_pool = true}));
  const auto replace_block = [&](std::size_t done) {
    if (done != 1) return;
    must(store.remove("1"));
    must(store.put("1", std::vector<std::byte>(64)));
  };
  const ReplayResult result =
      must(replay_on(store, trace_of({{0, 1, 2}, {0, 1, 2}}),
                     {.blocks = 1237, .block_size = 64, .progress = replace_block}));
  EXPECT_EQ(result.corrupt_blocks, 1);
}

TEST(Replay, UsesAPoolOfItsOwnAndLeavesNothingEvenIfKilled) {
  const ScopedVariable keep("NPUKIT_KEEP", "1");
  const ScopedVariable pool("NPUKIT_POOL", "not-for-replay");
  test::Child killed(
      [] { must(replay(trace_of({{0}}), {1231, 64, [](std::size_t) { raise(SIGKILL); }})); });
  EXPECT_EQ(killed.wait(), test::Child::kKilled);
  EXPECT_THAT(pools_with_capacity(1231 * 64), testing::IsEmpty());
}

TEST(Replay, RefusesImpossibleSizes) {
  constexpr auto kHuge = std::numeric_limits<std::uint64_t>::max();
  const Trace trace = trace_of({{0}});
  const auto refused = [&](std::uint64_t blocks, std::uint64_t size, std::string_view phrase) {
    return failed_with(replay(trace, {blocks, size}), ErrorCode::InvalidArgument, phrase);
  };
  EXPECT_TRUE(refused(0, 64, "at least one block"));
  EXPECT_TRUE(refused(1, 0, "block size"));
  EXPECT_TRUE(refused(kHuge, 64, "more than any pool"));
  EXPECT_TRUE(refused(1, kHuge, "more than any pool"));
}

TEST(Replay, BeatsLruOnTheConversationTrace) {
  const auto folder = environment("NPUKIT_TEST_DATA");
  if (!folder) GTEST_SKIP() << "NPUKIT_TEST_DATA is not set";
  const Trace trace = must(read_trace(*folder + "/traces/conversation_trace.jsonl"));
  const ReplayResult result = must(replay(trace, {.blocks = 5000, .block_size = 64}));
  const auto blocks = static_cast<double>(result.blocks);
  EXPECT_GE(static_cast<double>(result.hit_blocks) / blocks, 0.16);
  EXPECT_NEAR(static_cast<double>(result.lru_hit_blocks) / blocks, 0.110, 0.001);
  EXPECT_EQ(result.corrupt_blocks, 0);
}

}  // namespace
}  // namespace npukit::store
