#include "profile/analysis/summary.h"

#include <cmath>

namespace npukit::profile {
namespace {

class Tally {
 public:
  void add(const std::string& name, const Totals& totals, const std::string& detail = {}) {
    if (name != kUnknown && totals.count != 0) totals_[{name, detail}] += totals;
  }

  [[nodiscard]] std::vector<Line> lines() const {
    std::vector<Line> lines;
    lines.reserve(totals_.size());
    for (const auto& [key, totals] : totals_) lines.push_back({key.first, key.second, totals});
    std::ranges::stable_sort(lines, std::greater(), [](const Line& l) { return l.totals.time; });
    return lines;
  }

 private:
  std::map<std::pair<std::string, std::string>, Totals> totals_;
};

std::optional<Activity> total_activity(const std::vector<Rank>& ranks) {
  if (ranks.empty()) return std::nullopt;
  Activity total;
  for (const Rank& rank : ranks) {
    if (!rank.activity || rank.activity->span > INT64_MAX - total.span) return std::nullopt;
    total += *rank.activity;
  }
  return total;
}

void add_waiting(Summary& summary) {
  std::map<std::string, Line*> lines;
  for (Line& line : summary.collectives) lines[line.name] = &line;
  std::map<Line*, double> most_waited_for;
  for (RankSummary& own : summary.ranks) {
    std::map<Line*, double> waited_for;
    for (const Collective& part : own.rank->collectives) {
      if (!part.is_split) continue;
      summary.waiting.add(part);
      own.waiting.add(part);
      own.lead += static_cast<double>(part.lead);
      own.waited_for += part.waited_for;
      own.times_last += part.waited_for > 0 ? 1 : 0;
      if (const auto line = lines.find(operator_of(own.rank->tasks[part.group]));
          line != lines.end()) {
        line->second->waiting.add(part);
        waited_for[line->second] += part.waited_for;
      }
    }
    for (const auto& [line, time] : waited_for) {
      if (time <= most_waited_for[line]) continue;
      most_waited_for[line] = time;
      line->waited_for = own.rank;
    }
  }
}

// Ranks may have recorded different steps. Those that all have are the fairest to compare.
void add_usual_times(Summary& summary) {
  summary.compares_steps =
      std::ranges::all_of(summary.ranks, [](auto& own) { return own.rank->step_count != 0; });
  std::map<std::int64_t, std::size_t> ranks_with;
  for (const RankSummary& own : summary.ranks) {
    for (const Step& step : own.rank->steps) ++ranks_with[step.id];
  }
  std::erase_if(ranks_with, [&](const auto& step) { return step.second != summary.ranks.size(); });
  for (RankSummary& own : summary.ranks) {
    const Rank& rank = *own.rank;
    if (ranks_with.empty()) {
      const auto steps = static_cast<double>(summary.compares_steps ? rank.step_count : 1);
      own.usual_compute = own.compute.time / steps;
      own.usual_idle = rank.activity ? static_cast<double>(rank.activity->idle) / steps : 0;
    }
    for (const Step& step : rank.steps) {
      if (!ranks_with.contains(step.id)) continue;
      const auto steps = static_cast<double>(ranks_with.size());
      own.usual_compute += static_cast<double>(step.activity.compute) / steps;
      own.usual_idle += static_cast<double>(step.activity.idle) / steps;
    }
  }
}

// Ranks take turns at being last by chance, so the times that one is early count against the times
// that it is late, and show how much chance can add up to.
bool is_late(const Rank& rank) {
  constexpr double kNotableShare = 0.02;
  constexpr std::size_t kMinCallsForSpread = 20;
  double lateness = 0;
  double early_squares = 0;
  for (const Collective& part : rank.collectives) {
    lateness += part.lateness;
    if (part.lateness < 0) early_squares += part.lateness * part.lateness;
  }
  const double chance =
      rank.collectives.size() < kMinCallsForSpread ? 0 : 3 * std::sqrt(2 * early_squares);
  return rank.activity &&
         lateness > std::max(chance, kNotableShare * static_cast<double>(rank.activity->span));
}

std::optional<std::size_t> late_rank_of(const Summary& summary) {
  const auto balance = [](const RankSummary& own) { return own.waited_for - own.lead; };
  const auto late = std::ranges::max_element(summary.ranks, {}, balance);
  if (!is_late(*late->rank)) return std::nullopt;
  return late - summary.ranks.begin();
}

// Ranks that communicate end together, so their spans say nothing. Where the collectives do not
// tell, the slowest computes longest or, if all compute alike, its host is late.
std::size_t slowest_of(const Summary& summary) {
  if (summary.late_rank) return *summary.late_rank;
  constexpr double kAlike = 1.02;
  const auto [least, most] = std::ranges::minmax(summary.ranks, {}, &RankSummary::usual_compute);
  const bool by_idle = summary.activity && most.usual_compute <= kAlike * least.usual_compute;
  const auto own_time = [&](const RankSummary& own) {
    return own.usual_compute + (by_idle ? own.usual_idle : 0);
  };
  return std::ranges::max_element(summary.ranks, {}, own_time) - summary.ranks.begin();
}

}  // namespace

Summary summarise(const Profile& profile) {
  Summary summary;
  Tally op_types;
  Tally kernels;
  Tally core_types;
  Tally collectives;
  Tally host_calls;
  for (const Rank& rank : profile.ranks) {
    RankSummary& own = summary.ranks.emplace_back(RankSummary{&rank});
    for (const Group& group : rank.operators()) {
      if (group.is_communication()) continue;
      own.compute += group.totals;
      op_types.add(group.op_type, group.totals);
      core_types.add(group.core, group.totals);
    }
    for (const Group& group : rank.tasks.empty() ? rank.op_totals : rank.tasks) {
      if (group.is_communication()) {
        own.communication += group.totals;
        collectives.add(operator_of(group), group.totals);
      } else {
        kernels.add(group.name, group.totals, group.op_type);
      }
    }
    summary.compute += own.compute;
    summary.communication += own.communication;
  }
  for (const Group& call : profile.host_calls) host_calls.add(call.name, call.totals, call.core);

  summary.op_types = op_types.lines();
  summary.kernels = kernels.lines();
  summary.core_types = core_types.lines();
  summary.collectives = collectives.lines();
  summary.host_calls = host_calls.lines();
  summary.steps = step_lines(profile);
  summary.efficiency = measure_efficiency(profile);
  summary.activity = total_activity(profile.ranks);
  add_waiting(summary);
  if (summary.ranks.size() > 1) {
    add_usual_times(summary);
    summary.late_rank = late_rank_of(summary);
    summary.slowest_rank = slowest_of(summary);
  }
  summary.findings = find_problems(summary);
  return summary;
}

}  // namespace npukit::profile
