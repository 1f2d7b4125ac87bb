#include "store/agent/peer_checker.h"

#include <gtest/gtest.h>

namespace npukit::store {
namespace {

TEST(Standing, OneBrokenHostLeavesTheOthersGood) {
  EXPECT_EQ(judge({}), Standing::Good);
  EXPECT_EQ(judge({.silent = 1}), Standing::Good);
  EXPECT_EQ(judge({.refusing = 1}), Standing::Good);
  EXPECT_EQ(judge({.refusing = 1, .is_refused_by_older = true, .was_ever_reached = true}),
            Standing::Good);
  EXPECT_EQ(judge({.accepting = 1, .refusing = 1, .reaching = 1, .is_refused_by_older = true}),
            Standing::Good);
  EXPECT_EQ(judge({.accepting = 2, .reaching = 1, .not_reaching = 1}), Standing::Good);
}

TEST(Standing, TheMinorityOrTheNewcomerHasTheWrongSecret) {
  EXPECT_EQ(judge({.refusing = 1, .is_refused_by_older = true}), Standing::Refused);
  EXPECT_EQ(judge({.refusing = 2, .was_ever_reached = true}), Standing::Refused);
  EXPECT_EQ(judge({.accepting = 1, .refusing = 3, .reaching = 1}), Standing::Refused);
}

TEST(Standing, ThePeersWordOnAnAddressOutweighsTheHostsOwn) {
  EXPECT_EQ(judge({.accepting = 1, .not_reaching = 1, .was_ever_reached = true}),
            Standing::Unreachable);
  EXPECT_EQ(judge({.accepting = 1, .reaching = 1, .reaches_itself = false}), Standing::Good);
  EXPECT_EQ(judge({.silent = 8, .was_ever_reached = true, .reaches_itself = false}),
            Standing::Good);
  EXPECT_EQ(judge({.reaches_itself = false}), Standing::Unreachable);
  EXPECT_EQ(judge({.is_loopback_only = true}), Standing::LoopbackOnly);
  EXPECT_EQ(judge({.silent = 2}), Standing::Isolated);
}

}  // namespace
}  // namespace npukit::store
