#include "hold/options.h"

#include <gmock/gmock.h>

#include "base/duration.h"
#include "base/size.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;

TEST(Options, AnAmountIsASizeOrAPercentage) {
  EXPECT_EQ(must(HoldAmount::parse("2.5 GiB")).bytes, 2560 * kMiB);
  EXPECT_EQ(must(HoldAmount::parse(" 12.5 %")).percent, 12.5);
  EXPECT_EQ(must(HoldAmount::parse("100%")).kind, HoldAmount::Kind::Percent);
  for (const char* bad :
       {"", "0", "-1G", "%", "0%", "100.1%", "-5%", "nan%", "1.2.3%", "5G%", "2,5G"}) {
    EXPECT_TRUE(failed_with(HoldAmount::parse(bad), ErrorCode::InvalidArgument)) << bad;
  }
}

TEST(Options, Durations) {
  for (const auto& [text, time] : {std::pair<const char*, std::chrono::milliseconds>("90", 90s),
                                   {"0", 0s},
                                   {"500ms", 500ms},
                                   {".25s", 250ms},
                                   {"10 min", 10min},
                                   {"1.5H", 90min},
                                   {"1h 30m", 90min},
                                   {"2d", 48h}}) {
    EXPECT_EQ(must(parse_duration(text)), time) << text;
  }
  for (const char* bad :
       {"", "s", "-1s", "1h30", "2x", "1e3", "inf", "1,5h", "1:30", "99999999d"}) {
    EXPECT_TRUE(failed_with(parse_duration(bad), ErrorCode::InvalidArgument)) << bad;
  }
}

TEST(Options, DeviceLists) {
  EXPECT_THAT(must(hold::parse_devices("5, 0-2,1")), testing::ElementsAre(0, 1, 2, 5));
  EXPECT_THAT(must(hold::parse_devices("all")), testing::IsEmpty());
  for (const char* bad : {"", ",", "-1", "3-1", "0,x", "64", "0-99999999999"}) {
    EXPECT_TRUE(failed_with(hold::parse_devices(bad), ErrorCode::InvalidArgument)) << bad;
  }
}

}  // namespace
}  // namespace npukit::test
