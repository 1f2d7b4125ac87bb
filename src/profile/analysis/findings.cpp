#include <fmt/core.h>

#include "base/text.h"
#include "profile/analysis/summary.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

// Below these shares, of the span or of compute time, a thing is not worth a finding.
constexpr double kNotableWait = 0.10;
constexpr double kNotableConversion = 0.02;
constexpr double kNotableImbalance = 0.05;

using MaybeFinding = std::optional<Finding>;

std::string share(double part, double whole) {
  return fmt::format("{} ({:.1f}%)", format_time(part), whole > 0 ? 100 * part / whole : 0);
}

// The time of the compute operators that match, and the name of the one with most.
template <typename Matches>
std::pair<double, std::string> time_of(const Summary& summary, Matches matches) {
  std::map<std::string, double> times;
  double total = 0;
  for (const RankSummary& rank : summary.ranks) {
    for (const Group& group : rank.rank->operators()) {
      if (group.is_communication || !matches(group)) continue;
      times[operator_of(group)] += group.totals.time;
      total += group.totals.time;
    }
  }
  if (times.empty()) return {};
  return {total,
          std::ranges::max_element(times, {}, [](auto& pair) { return pair.second; })->first};
}

MaybeFinding host_bound(const Summary& summary) {
  if (!summary.activity) return {};
  const auto idle = static_cast<double>(summary.activity->idle);
  const auto span = static_cast<double>(summary.activity->span);
  if (idle <= kNotableWait * span) return {};
  Gap longest;
  std::string next;
  for (const RankSummary& own : summary.ranks) {
    const std::vector<Gap>& gaps = own.rank->activity->longest_gaps;
    if (gaps.empty() || gaps.front().length <= longest.length) continue;
    longest = gaps.front();
    next = own.rank->tasks[longest.next_group].name;
  }
  return Finding{
      "host_bound", idle,
      fmt::format("The device is idle for {}, most likely waiting for the host. The "
                  "longest gap is {}, before {}. Look for synchronisation, compilation "
                  "and slow Python there, or capture a graph.",
                  share(idle, span), format_time(static_cast<double>(longest.length)), next)};
}

MaybeFinding exposed_communication(const Summary& summary) {
  if (!summary.activity) return {};
  const auto exposed = static_cast<double>(summary.activity->exposed_communication);
  const auto span = static_cast<double>(summary.activity->span);
  if (exposed <= kNotableWait * span) return {};
  return Finding{"communication", exposed,
                 fmt::format("Communication that no compute overlaps takes {}. That includes "
                             "waiting for other ranks, so compare the ranks first.",
                             share(exposed, span))};
}

MaybeFinding ai_cpu(const Summary& summary) {
  const auto [time, worst] = time_of(summary, [](const Group& group) {
    const std::string core = lower_case(group.core);
    return core.ends_with("ai_cpu") || core.ends_with("aicpu");
  });
  if (time == 0) return {};
  return Finding{
      "ai_cpu", time,
      fmt::format("Operators on the AI CPU take {} of compute, {} the most. Another data "
                  "type or operator often moves one to the AI Core.",
                  share(time, summary.compute.time), worst)};
}

MaybeFinding format_conversion(const Summary& summary) {
  const auto [time, worst] = time_of(summary, [](const Group& group) {
    if (group.op_type == kUnknown) {
      const auto has = [&](const char* word) { return group.name.find(word) != std::string::npos; };
      return has("TransData") || has("_Transpose") || has("_Cast");
    }
    return group.op_type.starts_with("TransData") || group.op_type == "Transpose" ||
           group.op_type == "TransposeD" || group.op_type == "Cast";
  });
  if (time <= kNotableConversion * summary.compute.time) return {};
  return Finding{
      "format_conversion", time,
      fmt::format("Conversions of format, layout or type take {} of compute, {} the most. "
                  "Keep tensors in the form that the next operator needs.",
                  share(time, summary.compute.time), worst)};
}

MaybeFinding slow_rank(const Summary& summary) {
  if (!summary.slowest_rank) return {};
  const RankSummary& slowest = summary.ranks[*summary.slowest_rank];
  const double least = std::ranges::min(summary.ranks, {}, [](auto& rank) {
                         return rank.compute.time;
                       }).compute.time;
  const double excess = slowest.compute.time - least;
  if (excess <= kNotableImbalance * least) return {};
  // Every other rank waits that long.
  return Finding{
      "slow_rank", excess * static_cast<double>(summary.ranks.size() - 1),
      fmt::format("{} computes for {} longer than the fastest rank. Compare the two with "
                  "`npukit profile diff`.",
                  slowest.rank->name, share(excess, least))};
}

MaybeFinding top_operator(const Summary& summary) {
  const std::vector<Line>& lines = summary.op_types.empty() ? summary.kernels : summary.op_types;
  if (lines.empty()) return {};
  const Line& top = lines.front();
  return Finding{"top_operator", top.totals.time,
                 fmt::format("{} is the largest operator: {} of compute, in {} tasks.", top.name,
                             share(top.totals.time, summary.compute.time), top.totals.count)};
}

}  // namespace

std::vector<Finding> find_problems(const Summary& summary) {
  std::vector<Finding> findings;
  for (const auto look :
       {host_bound, exposed_communication, slow_rank, ai_cpu, format_conversion, top_operator}) {
    if (MaybeFinding found = look(summary)) findings.push_back(std::move(*found));
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::time);
  return findings;
}

}  // namespace npukit::profile
