// Perfetto drops a slice that partly overlaps another on its thread, as real timelines' often do.
// Such slices get further lanes.
#pragma once

#include <deque>
#include <map>

#include "profile/read/timeline.h"

namespace npukit::profile {

// By an event's position in its source. Those that are absent stay in lane 0.
using Lanes = std::map<std::size_t, std::size_t>;

class LanePlanner {
 public:
  // Takes every event of a source, in the source's order.
  void add(const Event& event);
  Lanes finish();

 private:
  struct Slice {
    Nanoseconds start;
    Nanoseconds end;
    std::size_t position;
  };

  std::size_t events_ = 0;
  std::map<std::pair<std::string, std::string>, std::deque<Slice>> threads_;
};

}  // namespace npukit::profile
