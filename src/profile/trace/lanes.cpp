#include "profile/trace/lanes.h"

#include <algorithm>

namespace npukit::profile {

void LanePlanner::add(const Event& event) {
  const std::size_t position = events_++;
  if (event.phase != "X" || !event.start || !event.duration) return;
  threads_[{event.process, event.thread}].push_back(
      {*event.start, *event.start + *event.duration, position});
}

Lanes LanePlanner::finish() {
  Lanes lanes;
  for (auto& [thread, slices] : threads_) {
    // Of slices that start together, the outer one comes first.
    std::ranges::sort(slices, [](const Slice& a, const Slice& b) {
      return std::tie(a.start, b.end) < std::tie(b.start, a.end);
    });
    std::vector<std::vector<Nanoseconds>> open_ends;  // For each lane, the innermost last.
    for (const Slice& slice : slices) {
      std::size_t lane = 0;
      for (; lane < open_ends.size(); ++lane) {
        std::vector<Nanoseconds>& ends = open_ends[lane];
        while (!ends.empty() && ends.back() <= slice.start) ends.pop_back();
        if (ends.empty() || slice.end <= ends.back()) break;
      }
      if (lane == open_ends.size()) open_ends.emplace_back();
      open_ends[lane].push_back(slice.end);
      if (lane != 0) lanes[slice.position] = lane;
    }
  }
  return lanes;
}

}  // namespace npukit::profile
