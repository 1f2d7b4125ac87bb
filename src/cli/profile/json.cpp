#include "cli/profile/json.h"

#include <cmath>

#include "profile/analysis/statistics.h"

namespace npukit::cli::profiling {
namespace {

using namespace profile;

// Rounded to whole nanoseconds.
double us(auto nanoseconds) { return std::round(static_cast<double>(nanoseconds)) / 1000; }

double thousandths(double number) { return std::round(number * 1000) / 1000; }

template <typename Row, typename Convert>
Json list_of(const std::vector<Row>& rows, Convert convert, std::uint64_t limit = 0) {
  Json list = Json::array();
  for (const Row& row : rows) {
    if (limit != 0 && list.size() == limit) break;
    list.push_back(convert(row));
  }
  return list;
}

Json totals_json(const Totals& totals) {
  return {{"count", totals.count}, {"total_us", us(totals.time)}, {"mean_us", us(totals.mean())}};
}

Json line_json(const Line& line, const char* name_key, const char* detail_key) {
  Json object = {{name_key, line.name}};
  if (detail_key != nullptr) object[detail_key] = line.detail;
  object.update(totals_json(line.totals));
  object["max_us"] = us(line.totals.longest);
  return object;
}

Json activity_json(const std::optional<Activity>& activity) {
  if (!activity) return {};
  return {{"span_us", us(activity->span)},
          {"compute_us", us(activity->compute)},
          {"communication_us", us(activity->communication)},
          {"exposed_communication_us", us(activity->exposed_communication)},
          {"idle_us", us(activity->idle)}};
}

void add_waiting(Json& object, const Waiting& waiting) {
  object["wait_us"] = waiting.count == 0 ? Json() : Json(us(waiting.wait));
  object["transfer_us"] = waiting.count == 0 ? Json() : Json(us(waiting.transfer));
}

void add_totals(Json& object, const Totals& compute, const Totals& communication) {
  object["tasks"] = compute.count;
  object["total_task_time_us"] = us(compute.time);
  object["communication_tasks"] = communication.count;
  object["communication_task_time_us"] = us(communication.time);
}

Json rank_json(const RankSummary& summary, Nanoseconds origin) {
  const Rank& rank = *summary.rank;
  Json object = {
      {"name", rank.name}, {"rank", or_null(rank.rank)}, {"device", or_null(rank.device)}};
  add_totals(object, summary.compute, summary.communication);
  add_waiting(object, summary.waiting);
  object["waited_for_us"] = us(summary.waited_for);
  object["timeline"] = activity_json(rank.activity);
  object["longest_gaps"] =
      list_of(rank.activity.value_or(Activity()).longest_gaps, [&](const Gap& gap) {
        return Json{{"offset_us", us(gap.start - rank.intervals.front().start)},
                    {"length_us", us(gap.length)},
                    {"before", rank.tasks[gap.next_group].name}};
      });
  object["step_count"] = rank.step_count;
  object["steps"] = list_of(rank.steps, [&](const Step& step) {
    Json own = {{"step", step.id}, {"start_us", us(step.range.begin - origin)}};
    own.update(activity_json(step.activity));
    return own;
  });
  return object;
}

Json step_json(const StepLine& step) {
  return {{"step", step.id},
          {"start_us", us(step.start)},
          {"span_us", us(step.time())},
          {"compute_us", us(step.compute)},
          {"exposed_communication_us", us(step.exposed_communication)},
          {"idle_us", us(step.idle)},
          {"outlier", step.cause == nullptr
                          ? Json()
                          : Json{{"excess_us", us(step.excess)}, {"cause", step.cause}}}};
}

Json collective_json(const Line& line) {
  Json object = line_json(line, "name", nullptr);
  add_waiting(object, line.waiting);
  object["waited_for"] = line.waited_for != nullptr ? Json(line.waited_for->name) : Json();
  return object;
}

Json kernel_json(const KernelEfficiency& kernel) {
  Json object = {{"name", kernel.name}, {"op_type", kernel.op_type}, {"shapes", kernel.shapes}};
  object.update(totals_json(kernel.totals));
  const auto ratio = [&](double busy) { return thousandths(busy / kernel.totals.time); };
  object.update({{"bound", kernel.bound()},
                 {"gain_us", us(kernel.gain)},
                 {"cube_ratio", ratio(kernel.cube)},
                 {"vector_ratio", ratio(kernel.vector)},
                 {"memory_ratio", ratio(kernel.memory)},
                 {"scalar_ratio", ratio(kernel.scalar)}});
  return object;
}

Json samples_json(const Samples& samples) {
  const double before = mean_of(samples.before);
  const double after = mean_of(samples.after);
  return {{"before_us", us(before)},
          {"after_us", us(after)},
          {"change_percent", before > 0 ? Json(thousandths(100 * (after / before - 1))) : Json()}};
}

Json step_change_json(const StepSamples& steps) {
  if (steps.time.before.empty()) return {};
  return {{"before_count", steps.time.before.size()},
          {"after_count", steps.time.after.size()},
          {"span", samples_json(steps.time)},
          {"compute", samples_json(steps.compute)},
          {"exposed_communication", samples_json(steps.exposed_communication)},
          {"idle", samples_json(steps.idle)}};
}

Json change_json(const Change& change) {
  const auto percent = change.percent();
  return {{"operator", change.name},
          {"shapes", change.shapes},
          {"communication", change.is_communication},
          {"before", totals_json(change.before)},
          {"after", totals_json(change.after)},
          {"added_us", us(change.added_time)},
          {"change_percent", percent ? Json(thousandths(*percent)) : Json()}};
}

}  // namespace

Json summary_json(const Profile& profile, const Summary& summary, std::uint64_t limit) {
  const auto lines = [&](const std::vector<Line>& rows, const char* name, const char* detail) {
    return list_of(rows, [&](const Line& line) { return line_json(line, name, detail); }, limit);
  };
  Json object;
  add_totals(object, summary.compute, summary.communication);
  add_waiting(object, summary.waiting);
  object["timeline"] = activity_json(summary.activity);
  object["findings"] = list_of(summary.findings, [](const Finding& finding) {
    return Json{
        {"kind", finding.kind}, {"time_us", us(finding.time)}, {"message", finding.message}};
  });
  object["steps"] = list_of(summary.steps, step_json);
  object["op_types"] = lines(summary.op_types, "op_type", nullptr);
  object["kernels"] = lines(summary.kernels, "name", "op_type");
  object["core_types"] = lines(summary.core_types, "core_type", nullptr);
  object["collectives"] = list_of(summary.collectives, collective_json, limit);
  object["host_calls"] = lines(summary.host_calls, "name", "level");
  const Json ranks = list_of(
      summary.ranks, [&](const RankSummary& own) { return rank_json(own, profile.origin); });
  object["ranks"] = ranks;
  object["slowest_rank"] = summary.slowest_rank ? ranks[*summary.slowest_rank] : Json();
  return object;
}

Json efficiency_json(const Efficiency& efficiency, std::uint64_t limit) {
  const auto bound_json = [](const BoundLine& line) {
    Json object = {{"bound", line.bound}};
    object.update(totals_json(line.totals));
    object["gain_us"] = us(line.gain);
    return object;
  };
  return {{"tasks", efficiency.totals.count},
          {"total_task_time_us", us(efficiency.totals.time)},
          {"gain_us", us(efficiency.gain)},
          {"bounds", list_of(efficiency.bounds, bound_json)},
          {"kernels", list_of(efficiency.kernels, kernel_json, limit)}};
}

Json diff_json(const Diff& diff, const Verdict& verdict) {
  return {{"before", totals_json(diff.before)},
          {"after", totals_json(diff.after)},
          {"scale", diff.scale},
          {"change_percent", thousandths(diff.percent())},
          {"step", step_change_json(diff.steps)},
          {"changes", list_of(diff.changes, change_json)},
          {"regressions", verdict.regressions},
          {"within_noise", verdict.within_noise}};
}

}  // namespace npukit::cli::profiling
