// It needs no library, so that it can also be built for Arm.
#include "profile/read/byte_mask.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>

namespace npukit::profile {
namespace {

template <typename Block>
void expect_same_as_a_loop() {
  std::mt19937_64 random(7);  // NOLINT(bugprone-random-generator-seed): to be repeatable.
  for (int byte = 0; byte < 256; ++byte) {
    const auto first = static_cast<char>(byte);
    const auto second = static_cast<char>(byte + 1);
    std::string block;
    std::uint64_t firsts = 0;
    std::uint64_t seconds = 0;
    for (std::size_t i = 0; i < kBlockBytes; ++i) {
      block += static_cast<char>(byte + random() % 3);
      firsts |= std::uint64_t{block.back() == first} << i;
      seconds |= std::uint64_t{block.back() == second} << i;
    }
    ASSERT_EQ(Block{block.data()}.mask_of(first), firsts);
    ASSERT_EQ(Block{block.data()}.mask_of(first, second), firsts | seconds);
    ASSERT_EQ(count_bits(firsts), std::bitset<64>(firsts).count());
  }
  EXPECT_EQ(count_bits(UINT64_MAX), 64U);
}

TEST(ByteMask, Plain) { expect_same_as_a_loop<PlainBlock>(); }

#if defined(__x86_64__)
TEST(ByteMask, Avx2) {
  if (!Avx2Block::is_supported()) GTEST_SKIP() << "this processor has no AVX2";
  expect_same_as_a_loop<Avx2Block>();
}
#endif

}  // namespace
}  // namespace npukit::profile
