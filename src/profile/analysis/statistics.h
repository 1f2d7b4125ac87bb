// Telling a change from the spread of a few samples.
#pragma once

#include <vector>

namespace npukit::profile {

// Both are 0 for no samples.
double mean_of(const std::vector<double>& samples);
double median_of(std::vector<double> samples);

// Above this, a sample is far from the rest.
double outlier_bound(const std::vector<double>& samples);

// How much the second set of samples exceeds the first, and how much chance could explain.
struct Difference {
  double before = 0;
  double added = 0;
  double noise = 0;
};

// Several estimates, of which each finds a change that the others can miss. The first is of the
// means. `single_noise` stands in for the spread of a set that has one sample. Neither is empty.
std::vector<Difference> differences_between(const std::vector<double>& before,
                                            const std::vector<double>& after, double single_noise);

}  // namespace npukit::profile
