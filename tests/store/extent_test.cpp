#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <vector>

#include "store/tiers/pool/index/extent_table.h"

namespace npukit::store {
namespace {

// Three arenas of 4 KiB, on NUMA nodes 0, 2 and 2. They need no memory: the table only counts.
class Extents : public testing::Test {
 protected:
  void SetUp() override {
    header->arena_slots = 3;
    for (std::uint32_t arena = 0; arena < 3; ++arena) {
      header->arenas[arena].state = ArenaState::Ready;
      header->arenas[arena].numa_node = arena == 0 ? 0 : 2;
      header->arenas[arena].size = 4096;
      table.add_arena(arena);
    }
  }

  std::vector<std::uint32_t> arenas_of(std::uint64_t space, int numa_node) {
    claims.push_back({table.allocate(space, numa_node).first, space});
    std::vector<std::uint32_t> arenas;
    for (ExtentId id = claims.back().first; id != 0; id = table[id].next) {
      arenas.push_back(table[id].address.arena());
    }
    return arenas;
  }

  const std::unique_ptr<IndexHeader> header = std::make_unique<IndexHeader>();
  std::vector<Extent> records = std::vector<Extent>(400);
  ExtentTable table{*header, reinterpret_cast<std::byte*>(records.data())};
  std::vector<ExtentTable::Claim> claims;
};

TEST_F(Extents, AValueGoesToItsWritersNodeUntilThatIsFull) {
  EXPECT_EQ(arenas_of(3072, 2), std::vector{1U});
  EXPECT_EQ(arenas_of(3072, 2), std::vector{2U});
  EXPECT_EQ(arenas_of(3072, 2), std::vector{0U});
  EXPECT_EQ(arenas_of(3072, 2).size(), 3);
  EXPECT_EQ(table.free_bytes(), 0);
  std::vector<std::string> problems;
  table.check(claims, problems);
  EXPECT_EQ(problems, std::vector<std::string>{});
}

TEST_F(Extents, FreedNeighboursMergeInAnyOrder) {
  for (int i = 0; i < 4; ++i) EXPECT_EQ(arenas_of(1024, 0), std::vector{0U});
  for (const int i : {2, 0, 3, 1}) table.release(claims[i].first);
  EXPECT_EQ(arenas_of(4096, 0), std::vector{0U});
}

TEST_F(Extents, ARebuildKeepsTheOwnedChainsWhateverTheOtherLinksAre) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    while (table.free_bytes() >= 512) arenas_of(64 * (1 + random() % 8), 0);
    std::erase_if(claims, [&](const auto&) { return random() % 4 == 0; });
    std::vector<bool> is_first(table.records());
    std::uint64_t owned = 0;
    for (const auto& [first, space] : claims) {
      is_first[first] = true;
      owned += space;
    }
    for (int left = round % 40; left > 0; --left) {
      Extent& extent = records[random() % table.records()];
      (random() % 2 == 0 ? extent.before : extent.after) = random() % (table.records() + 3);
    }
    table.rebuild(is_first);
    std::vector<std::string> problems;
    table.check(claims, problems);
    ASSERT_EQ(problems, std::vector<std::string>{}) << "in round " << round;
    ASSERT_EQ(owned + table.free_bytes(), 3 * 4096);
  }
}

}  // namespace
}  // namespace npukit::store
