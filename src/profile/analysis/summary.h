// Where a profile's time went, and what to look at first.
#pragma once

#include "profile/analysis/efficiency.h"
#include "profile/analysis/profile.h"
#include "profile/analysis/steps.h"

namespace npukit::profile {

// Sums over the collectives whose waiting can be told from their transfer.
struct Waiting {
  std::uint64_t count = 0;
  double wait = 0;
  double transfer = 0;

  void add(const Collective& part) {
    if (!part.is_split) return;
    ++count;
    wait += static_cast<double>(part.wait);
    transfer += static_cast<double>(part.transfer);
  }
};

struct Line {
  std::string name;
  std::string detail;  // A kernel's operator type, or a host call's level.
  Totals totals;
  Waiting waiting;  // These two are a collective's.
  const Rank* waited_for = nullptr;
};

struct RankSummary {
  const Rank* rank = nullptr;
  Totals compute;
  Totals communication;
  Waiting waiting;
  // By comparing ranks: how long this one waited for others, and how long they did for it.
  double lead = 0;
  double waited_for = 0;
  std::uint64_t times_last = 0;
  // For comparing ranks: these are of one step if every rank has steps, and otherwise of all.
  double usual_compute = 0;
  double usual_idle = 0;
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
  Waiting waiting;
  std::vector<Line> op_types;  // These three are of compute only, and leave out what is unknown.
  std::vector<Line> kernels;
  std::vector<Line> core_types;
  std::vector<Line> collectives;
  std::vector<Line> host_calls;
  std::vector<StepLine> steps;
  Efficiency efficiency;
  std::vector<RankSummary> ranks;
  bool compares_steps = false;       // Whether the ranks' usual times are of one step.
  std::optional<Activity> activity;  // Nothing unless every rank has one. Its gaps mean nothing.
  std::optional<std::size_t> late_rank;  // The one that others wait for, if that matters.
  std::optional<std::size_t> slowest_rank;
  std::vector<Finding> findings;
};

Summary summarise(const Profile& profile);

// Most time at stake first. It needs all of `summary` but the findings.
std::vector<Finding> find_problems(const Summary& summary);

}  // namespace npukit::profile
