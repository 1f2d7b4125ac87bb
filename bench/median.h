// For the benchmarks that are programs.
#pragma once

#include <algorithm>
#include <vector>

namespace npukit {

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace npukit
