#include "base/radix_sort.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>

namespace npukit::test {
namespace {

TEST(RadixSort, GivesTheOrderOfAStableSort) {
  using Item = std::pair<std::uint64_t, std::size_t>;
  std::mt19937_64 random(1);
  for (const std::size_t count : {0, 1, 300, 40000}) {
    for (const std::uint64_t bits : {0x0ULL, 0x30ULL, 0x1ffULL, 0xff'0000'ffc0ULL, ~0ULL}) {
      for (const bool has_outliers : {false, true}) {
        std::vector<Item> items(count);
        for (std::size_t i = 0; i < count; ++i) {
          items[i] = {has_outliers && i < 64 ? 1ULL << i : random() & bits, i};
        }
        std::vector<Item> expected = items;
        std::ranges::sort(expected);
        radix_sort(items, [](const Item& item) { return item.first; });
        EXPECT_TRUE(items == expected) << count << " items of bits " << bits;
      }
    }
  }
}

}  // namespace
}  // namespace npukit::test
