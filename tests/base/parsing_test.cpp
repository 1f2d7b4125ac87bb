#include "base/cpu_set.h"
#include "base/size.h"
#include "support/results.h"

namespace npukit::test {
namespace {

TEST(Size, EveryUnitIsAPowerOf1024) {
  for (const char* text : {"28G", "28GB", "28 GiB", "28g", " 28 gb\r\n", "28672M", "28.0G"}) {
    EXPECT_EQ(must(parse_size(text)), 28 * kGiB) << text;
  }
  EXPECT_EQ(must(parse_size("2.5g")), 2560 * kMiB);
  EXPECT_EQ(must(parse_size(".5K")), 512);
  EXPECT_EQ(must(parse_size("0GB")), 0);
  EXPECT_FALSE(parse_size("0.5"));
  EXPECT_EQ(must(parse_size("100B")), 100);
  EXPECT_EQ(must(parse_size("0.1T")), 109951162777);
  EXPECT_EQ(must(parse_size("9007199254740993")), 9007199254740993U);
}

TEST(Size, BadTextIsQuoted) {
  for (const char* text : {"", "G", ".", "-1G", "1.2.3", "2,5G", "1e9", "4X", "4 GBB", "4Gi"}) {
    EXPECT_TRUE(failed_with(parse_size(text), ErrorCode::InvalidArgument, text)) << text;
  }
  for (const char* text : {"99999999999999999999", "9000P"}) {
    EXPECT_TRUE(failed_with(parse_size(text), ErrorCode::InvalidArgument, "too large"));
  }
}

TEST(Size, IsFormattedInTheLargestUnit) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(4096), "4 KiB");
  EXPECT_EQ(format_size(2560 * kMiB), "2.5 GiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16 EiB");
}

TEST(CpuList, JoinsRangesThatOverlap) {
  EXPECT_EQ(must(parse_cpu_list("7,2-5,0-3,3-4,7")), (CpuSet{0, 1, 2, 3, 4, 5, 7}));
  std::string repeats;
  for (int i = 0; i < 100'000; ++i) repeats += "0-8191,";
  EXPECT_EQ(must(parse_cpu_list(repeats)).size(), 8192U);
}

TEST(CpuList, ReadsRangesAndSingles) {
  EXPECT_EQ(must(parse_cpu_list("0-2,8, 10-11\n")), (CpuSet{0, 1, 2, 8, 10, 11}));
  EXPECT_EQ(must(parse_cpu_list("\n")), CpuSet{});
  for (const char* text : {"3-1", "a", "-1", "1-", "0-99999999"}) {
    EXPECT_TRUE(failed_with(parse_cpu_list(text), ErrorCode::InvalidArgument, text));
  }
}

}  // namespace
}  // namespace npukit::test
