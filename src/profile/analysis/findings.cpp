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
constexpr double kNotableGain = 0.05;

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
      if (group.is_communication() || !matches(group)) continue;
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
  std::string advice = "That includes waiting for other ranks, so compare the ranks first.";
  if (const Waiting& split = summary.waiting; split.count != 0) {
    const double whole = summary.communication.time;
    advice =
        fmt::format("Of all time in collectives, {} is waiting for other ranks and {} is transfer.",
                    share(split.wait, whole), share(split.transfer, whole));
    if (whole - split.wait - split.transfer > kNotableWait * whole)
      advice += " The profile does not explain the rest.";
  }
  return Finding{"communication", exposed,
                 fmt::format("Communication that no compute overlaps takes {}. {}",
                             share(exposed, span), advice)};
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
  if (summary.ranks.size() < 2) return {};
  const auto [fastest, slowest] =
      std::ranges::minmax(summary.ranks, {}, &RankSummary::usual_compute);
  const double excess = slowest.usual_compute - fastest.usual_compute;
  if (excess <= kNotableImbalance * fastest.usual_compute) return {};
  // Every other rank waits that long, in every step.
  const std::size_t waits =
      (summary.ranks.size() - 1) * (summary.compares_steps ? slowest.rank->step_count : 1);
  return Finding{
      "slow_rank", excess * static_cast<double>(waits),
      fmt::format(
          "{} computes for {} longer{} than {}. Compare the two with `npukit profile diff`.",
          slowest.rank->name, share(excess, fastest.usual_compute),
          summary.compares_steps ? " a step" : "", fastest.rank->name)};
}

MaybeFinding late_rank(const Summary& summary) {
  if (!summary.late_rank) return {};
  const RankSummary& late = summary.ranks[*summary.late_rank];
  const RankSummary early = std::ranges::max(summary.ranks, {}, &RankSummary::lead);
  const auto steps = static_cast<double>(summary.compares_steps ? late.rank->step_count : 1);
  // Compute is the cause if it explains at least half of the longest wait.
  const bool computes_longer =
      2 * steps * (late.usual_compute - early.usual_compute) >= early.lead - late.lead;
  return Finding{
      "late_rank", late.waited_for,
      fmt::format(
          "{} is late: it is the last to reach {} of its {} collectives, and other ranks wait {} "
          "for it. {} waits most. {}",
          late.rank->name, late.times_last, late.rank->collectives.size(),
          format_time(late.waited_for), early.rank->name,
          computes_longer ? "The late rank has more to compute, so balance the work."
                          : "Compute does not explain it, so look at the late rank's host.")};
}

MaybeFinding slow_steps(const Summary& summary) {
  std::size_t count = 0;
  double excess = 0;
  for (const StepLine& step : summary.steps) {
    count += step.cause != nullptr ? 1 : 0;
    excess += step.excess;
  }
  if (count == 0) return {};
  const StepLine worst = std::ranges::max(summary.steps, {}, &StepLine::excess);
  return Finding{
      "slow_steps", excess * static_cast<double>(summary.ranks.size()),
      fmt::format(
          "{} of {} steps {} far slower than the rest. Step {} takes {} longer than the median, "
          "mostly in {} time. Look at it alone with `--steps {}`.",
          count, summary.steps.size(), count == 1 ? "is" : "are", worst.id,
          format_time(worst.excess), worst.cause, worst.id)};
}

MaybeFinding kernel_efficiency(const Summary& summary) {
  const Efficiency& efficiency = summary.efficiency;
  if (efficiency.kernels.empty() || efficiency.gain <= kNotableGain * summary.compute.time)
    return {};
  const KernelEfficiency& worst = efficiency.kernels.front();
  return Finding{
      "kernel_efficiency", efficiency.gain,
      fmt::format(
          "Kernels could gain up to {} of compute by keeping their busiest pipe at work. {} has "
          "most to gain, {}, and is bound by {}.",
          share(efficiency.gain, summary.compute.time), worst.name, format_time(worst.gain),
          worst.bound())};
}

MaybeFinding top_operator(const Summary& summary) {
  const std::vector<Line>& lines = summary.op_types.empty() ? summary.kernels : summary.op_types;
  if (lines.empty()) return {};
  const Line& top = lines.front();
  return Finding{"top_operator", top.totals.time,
                 fmt::format("{} is the largest operator: {} of compute, in {} task{}.", top.name,
                             share(top.totals.time, summary.compute.time), top.totals.count,
                             top.totals.count == 1 ? "" : "s")};
}

}  // namespace

std::vector<Finding> find_problems(const Summary& summary) {
  std::vector<Finding> findings;
  for (const auto look : {host_bound, exposed_communication, late_rank, slow_rank, slow_steps,
                          kernel_efficiency, ai_cpu, format_conversion, top_operator}) {
    if (MaybeFinding found = look(summary)) findings.push_back(std::move(*found));
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::time);
  return findings;
}

}  // namespace npukit::profile
