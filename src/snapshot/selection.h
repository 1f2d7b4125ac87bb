// The words with which a user picks a moment and a grouping, in the command and in Python.
#pragma once

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {

Result<Grouping> parse_grouping(std::string_view text);

// "device 0", or "pinned host memory".
std::string name_of_device(int device);

// "end", "start", "peak", "peak-reserved", "oom" (the last), the number of an event, "step:N",
// "step:last", "annotation:NAME" or "annotation:NAME@N". A step or an annotation means its end,
// unless ":start" or ":peak" follows.
class Moment {
 public:
  static Result<Moment> parse(std::string_view text);
  [[nodiscard]] Result<EventIndex> position_in(const History& history) const;

 private:
  std::string text_ = "end";
};

}  // namespace npukit::snapshot
