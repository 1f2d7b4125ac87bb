// Where a profile's time went, and what to look at first.
#pragma once

#include "profile/analysis/profile.h"

namespace npukit::profile {

struct Line {
  std::string name;
  std::string detail;  // A kernel's operator type, or a host call's level.
  Totals totals;
};

struct RankSummary {
  const Rank* rank = nullptr;
  Totals compute;
  Totals communication;
};

struct Finding {
  std::string kind;
  double time = 0;  // The nanoseconds at stake.
  std::string message;
};

// Lists are longest first, and summed over the ranks. It points into the profile.
struct Summary {
  Totals compute;
  Totals communication;
  std::vector<Line> op_types;  // These three are of compute only, and leave out what is unknown.
  std::vector<Line> kernels;
  std::vector<Line> core_types;
  std::vector<Line> collectives;
  std::vector<Line> host_calls;
  std::vector<RankSummary> ranks;
  std::optional<Activity> activity;  // Without gaps. Nothing unless every rank has one.
  std::optional<std::size_t> slowest_rank;
  std::vector<Finding> findings;
};

Summary summarise(const Profile& profile);

// Most time at stake first. It needs all of `summary` but the findings.
std::vector<Finding> find_problems(const Summary& summary);

// The operator type, else the name. Collectives lose the serial numbers in their names.
std::string operator_of(const Group& group);

}  // namespace npukit::profile
