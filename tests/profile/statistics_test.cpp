// Seeded trials of how often the gate's estimates take noise for a change, and miss a change.
#include "profile/analysis/statistics.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace npukit::profile {
namespace {

// Of 1000 pairs of recordings, how many show growth over 5% and over their noise.
int failures(std::size_t steps, double spread, double factor) {
  std::mt19937_64 random(7);
  std::lognormal_distribution<double> jitter(0, spread);
  int count = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<double> before(steps);
    std::vector<double> after(steps);
    for (double& time : before) time = jitter(random);
    for (double& time : after) time = factor * jitter(random);
    const auto is_real = [](const Difference& found) {
      return found.added > std::max(0.05 * found.before, found.noise);
    };
    count += std::ranges::any_of(differences_between(before, after, 0), is_real) ? 1 : 0;
  }
  return count;
}

TEST(Statistics, NoiseSeldomFails) {
  EXPECT_LT(failures(2, 0.1, 1), 70);
  EXPECT_LT(failures(3, 0.1, 1), 35);
  for (const std::size_t steps : {5, 10, 50}) EXPECT_LT(failures(steps, 0.1, 1), 25) << steps;
  EXPECT_LT(failures(5, 0.02, 1), 2);
}

TEST(Statistics, AChangeSeldomPasses) {
  EXPECT_GT(failures(2, 0.1, 3), 950);
  EXPECT_GT(failures(5, 0.02, 1.1), 990);
  EXPECT_GT(failures(50, 0.1, 1.12), 980);
}

}  // namespace
}  // namespace npukit::profile
