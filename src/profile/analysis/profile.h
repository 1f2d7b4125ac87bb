// A profile, reduced to what the analyses need.
#pragma once

#include <algorithm>
#include <filesystem>

#include "npukit/error.h"
#include "profile/analysis/activity.h"
#include "profile/read/discovery.h"
#include "profile/read/entry.h"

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
  [[nodiscard]] double mean() const { return count == 0 ? 0 : time / static_cast<double>(count); }
};

// Entries that are alike. Text is clean_text().
struct Group {
  std::string name;
  std::string op_type;
  std::string core;
  std::string shapes;
  bool is_communication = false;
  Totals totals;
};

// One device of one run.
struct Rank {
  std::string name;
  std::optional<int> rank;
  std::optional<int> device;
  std::size_t steps = 0;  // 0 if the profile does not say.
  std::vector<Group> tasks;
  // From op_statistic, if no table gives both the tasks and their operator types.
  std::vector<Group> op_totals;
  std::optional<Activity> activity;  // Nothing without start times.

  // The best source of compute time by operator type. It may hold communication too.
  [[nodiscard]] const std::vector<Group>& operators() const {
    return op_totals.empty() ? tasks : op_totals;
  }
};

struct Profile {
  std::vector<Rank> ranks;
  std::vector<Group> host_calls;
  std::vector<std::string> files;  // Those that were read.
  Notes notes;
};

// `path` is a file, or a folder with profiles anywhere below it.
Result<Profile> load_profile(const std::filesystem::path& path, Shapes shapes);

}  // namespace npukit::profile
