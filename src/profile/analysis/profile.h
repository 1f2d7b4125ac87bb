// A profile, reduced to what the analyses need.
#pragma once

#include <algorithm>
#include <filesystem>

#include "npukit/error.h"
#include "profile/analysis/activity.h"
#include "profile/read/collective_times.h"
#include "profile/read/entry.h"
#include "profile/read/task_kinds.h"

namespace npukit::profile {

struct Totals {
  std::uint64_t count = 0;
  double time = 0;  // Nanoseconds: exact up to 100 days, and it cannot overflow.
  Nanoseconds longest = 0;

  Totals& operator+=(const Totals& other) {
    count += other.count;
    time += other.time;
    longest = std::max(longest, other.longest);
    return *this;
  }
  void add(const Interval& task) {
    const Nanoseconds length = task.end - task.start;
    *this += {1, static_cast<double>(length), length};
  }
  [[nodiscard]] double mean() const { return count == 0 ? 0 : time / static_cast<double>(count); }
};

// Entries that are alike. Text is clean_text(). A group whose tasks were all left out stays, with a
// count of 0, since tasks name their groups by index.
struct Group {
  std::string name;
  std::string op_type;
  std::string core;
  std::string shapes;
  Role role = Role::Compute;
  Totals totals;

  [[nodiscard]] bool is_communication() const { return role != Role::Compute; }
};

// It runs from the end of the step before to the end of its own last task, so the idle time between
// two steps belongs to the later one.
struct Step {
  std::int64_t id = 0;
  TimeRange range;
  Activity activity;
  // Nothing shows how long the device waited before the first step. Wherever steps are compared,
  // that one is given the median of the others.
  Nanoseconds unseen_idle = 0;
};

// One rank's part in a collective. time = wait + transfer + what neither explains.
struct Collective {
  Nanoseconds start = 0;
  Nanoseconds time = 0;
  std::uint32_t group = 0;
  bool is_split = false;  // Whether anything tells the wait from the transfer.
  Nanoseconds wait = 0;
  Nanoseconds transfer = 0;
  // These two come from comparing ranks: how much longer it took here than on the last rank to
  // arrive, and on that rank the sum of this over the others.
  Nanoseconds lead = 0;
  double waited_for = 0;
  double lateness = 0;  // How much later it arrived than the others did on average.
};

// The nanoseconds for which the busiest pipe of each kind worked.
struct PipeTimes {
  float cube = 0;
  float vector = 0;
  float memory = 0;
  float scalar = 0;
};

struct CountedTask {
  Nanoseconds start = 0;
  Nanoseconds time = 0;
  std::uint32_t group = 0;
  PipeTimes busy;
};

// One device of one run.
struct Rank {
  std::string name;
  std::optional<int> rank;
  std::optional<int> device;
  std::vector<Group> tasks;
  // From op_statistic, if no table gives both the tasks and their operator types.
  std::vector<Group> op_totals;
  Intervals intervals;               // In order of their starts. A selection leaves them all.
  std::optional<Activity> activity;  // Nothing without start times.
  std::size_t step_count = 0;        // 0 if the profile does not say.
  std::vector<Step> steps;           // In order. Empty without start times too.
  std::vector<Collective> collectives;
  ListedTimes listed_times;
  std::deque<CountedTask> counted;  // Only at Detail::Counters.

  // The best source of compute time by operator type. It may hold communication too.
  [[nodiscard]] const std::vector<Group>& operators() const {
    return op_totals.empty() ? tasks : op_totals;
  }
};

struct Profile {
  std::vector<Rank> ranks;
  std::vector<Group> host_calls;
  Nanoseconds origin = 0;          // When the first task of any rank started.
  std::vector<std::string> files;  // Those that were read.
  Notes notes;
};

// `path` is a file, or a folder with profiles anywhere below it.
Result<Profile> load_profile(const std::filesystem::path& path, Detail detail,
                             const std::string& encoding = {});

// The operator type, else the name. Collectives lose the serial numbers in their names.
std::string operator_of(const Group& group);

}  // namespace npukit::profile
