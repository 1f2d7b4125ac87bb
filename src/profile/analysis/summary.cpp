#include "profile/analysis/summary.h"

namespace npukit::profile {
namespace {

class Tally {
 public:
  void add(const std::string& name, const Totals& totals, const std::string& detail = {}) {
    if (name != kUnknown) totals_[{name, detail}] += totals;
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
    if (!rank.activity || __builtin_add_overflow(total.span, rank.activity->span, &total.span)) {
      return std::nullopt;
    }
    total.compute += rank.activity->compute;
    total.communication += rank.activity->communication;
    total.exposed_communication += rank.activity->exposed_communication;
    total.idle += rank.activity->idle;
  }
  return total;
}

// Ranks that communicate end together, so their spans say nothing: the others wait for the slowest
// inside their collectives. It computes longest or, if all compute alike, its host is late.
std::size_t slowest_of(const Summary& summary) {
  constexpr double kAlike = 1.02;
  const auto& ranks = summary.ranks;
  const auto compute = [](const RankSummary& rank) { return rank.compute.time; };
  const auto [least, most] = std::ranges::minmax(ranks, {}, compute);
  const bool by_idle = summary.activity && compute(most) <= kAlike * compute(least);
  const auto own_time = [&](const RankSummary& rank) {
    return std::pair(by_idle ? rank.rank->activity->compute + rank.rank->activity->idle : 0,
                     compute(rank));
  };
  return std::ranges::max_element(ranks, {}, own_time) - ranks.begin();
}

}  // namespace

std::string operator_of(const Group& group) {
  if (group.op_type != kUnknown) return group.op_type;
  const std::size_t serial = group.is_communication ? group.name.find("__") : std::string::npos;
  return serial == std::string::npos ? group.name : group.name.substr(0, serial + 1);
}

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
      if (group.is_communication) continue;
      own.compute += group.totals;
      op_types.add(group.op_type, group.totals);
      core_types.add(group.core, group.totals);
    }
    for (const Group& group : rank.tasks) {
      if (group.is_communication) {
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
  summary.activity = total_activity(profile.ranks);
  if (summary.ranks.size() > 1) summary.slowest_rank = slowest_of(summary);
  summary.findings = find_problems(summary);
  return summary;
}

}  // namespace npukit::profile
