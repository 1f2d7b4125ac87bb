// Reading the profiler's own split of each collective's time.
#pragma once

#include <map>

#include "profile/read/discovery.h"

namespace npukit::profile {

struct ListedTime {
  double start = 0;  // It only orders the collectives of one name.
  Nanoseconds wait = 0;
  Nanoseconds transit = 0;
};

// By the collective's name, in order of their starts.
using ListedTimes = std::map<std::string, std::vector<ListedTime>>;

// Takes communication.json, or a database with the table CommAnalyzerTime.
Result<ListedTimes> read_collective_times(const File& file);

}  // namespace npukit::profile
