#include "bind/shared.h"

#include <gtest/gtest.h>

namespace npukit::bind {
namespace {

TEST(SharedItems, AChangeNamesThePollingThreadOrTheInterruptsDevice) {
  const Shared poller{.role = "uvb", .id = 41, .owner = "123456", .before = {0}, .after = {1}};
  const Change undone = poller.change({2}, poller.before);
  EXPECT_EQ(undone.name, "uvb_poll_window_thread");
  EXPECT_EQ(undone.before, Cpus{2});
  EXPECT_EQ(undone.after, Cpus{0});

  const Shared interrupt{.role = "sq", .id = 7, .owner = "0000:c1:00.0"};
  EXPECT_EQ(interrupt.change({0}, {1}).name, "0000:c1:00.0");
}

}  // namespace
}  // namespace npukit::bind
