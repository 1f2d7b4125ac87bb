#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "base/size.h"
#include "npukit/hold.h"
#include "support/results.h"

namespace npukit::test {
namespace {

TEST(HoldTimeouts, TheLongestOneWaitsAndDoesNotOverflow) {
  constexpr auto kForever = std::chrono::milliseconds::max();
  std::string records = testing::TempDir() + "npukit-XXXXXX";
  ASSERT_NE(mkdtemp(records.data()), nullptr);
  setenv("NPUKIT_HOLD_DIR", records.c_str(), 1);

  const Hold hold = must(Hold::start({.amount = HoldAmount::exactly(8 * kMiB), .runtime = "host"}));
  EXPECT_TRUE(hold.wait_until_settled(kForever));
  EXPECT_TRUE(succeeded(release_hold(hold.id(), kForever)));
  std::filesystem::remove_all(records);
}

}  // namespace
}  // namespace npukit::test
