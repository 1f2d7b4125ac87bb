// The processes that one journal covers.
#pragma once

#include <algorithm>

#include "bind/journal.h"

namespace npukit::bind {

// The running worker, and under `bind run` its descendants, but for those bound in their own right.
inline std::vector<pid_t> processes_of(const Journal& journal, const std::vector<Journal>& all) {
  std::vector<pid_t> pids;
  if (journal.with_descendants) pids = descendants_of(journal.pid);
  for (const Journal& other : all) {
    if (std::ranges::count(pids, other.pid) == 0 || !other.is_running()) continue;
    std::erase(pids, other.pid);
    for (const pid_t theirs : descendants_of(other.pid)) std::erase(pids, theirs);
  }
  pids.insert(pids.begin(), journal.pid);
  return pids;
}

}  // namespace npukit::bind
