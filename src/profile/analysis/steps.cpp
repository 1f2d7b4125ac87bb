#include "profile/analysis/steps.h"

#include <array>

#include "profile/analysis/statistics.h"

namespace npukit::profile {
namespace {

// Each step's range, from its first task's start to its last one's end. Nothing if a step lies
// within another, since time then does not tell them apart.
std::optional<std::vector<Step>> steps_with_tasks(const Intervals& tasks, const StepMarks& marks) {
  std::vector<Step> marked;
  for (const auto& [id, range] : marks) {
    if (range) marked.push_back({id, *range});
  }
  std::ranges::stable_sort(marked, {}, [](const Step& step) { return step.range.begin; });
  std::vector<Step> steps;
  for (auto step = marked.begin(); step != marked.end(); ++step) {
    if (const auto next = step + 1; next != marked.end()) {
      if (next->range.end <= step->range.end) return std::nullopt;
      step->range.end = std::min(step->range.end, next->range.begin);
    }
    const auto first = first_from(tasks, step->range.begin);
    const auto last = first_from(tasks, step->range.end);
    if (first == last) continue;
    TimeRange range{first->start, 0};
    for (auto task = first; task != last; ++task)
      range.end = std::max(range.end, Nanoseconds{task->end});
    steps.push_back({step->id, range});
  }
  return steps;
}

// The time between steps that do not follow each other belongs to steps that were not recorded.
void share_out_gaps(std::vector<Step>& steps) {
  const auto follows = [&](std::size_t i) {
    return i > 0 && steps[i - 1].id < steps[i].id && steps[i - 1].id + 1 == steps[i].id;
  };
  std::vector<double> gaps;
  for (std::size_t i = 1; i < steps.size(); ++i) {
    Nanoseconds& end = steps[i - 1].range.end;
    end = std::min(end, steps[i].range.begin);
    if (!follows(i)) continue;
    gaps.push_back(static_cast<double>(steps[i].range.begin - end));
    steps[i].range.begin = end;
  }
  const auto usual = static_cast<Nanoseconds>(median_of(gaps));
  for (std::size_t i = 0; i < steps.size(); ++i) steps[i].unseen_idle = follows(i) ? 0 : usual;
}

void mark_outliers(std::vector<StepLine>& lines) {
  constexpr std::size_t kMinSteps = 3;
  if (lines.size() < kMinSteps) return;
  constexpr std::array kCauses{"compute", "communication", "idle"};
  std::array<std::vector<double>, kCauses.size()> parts;
  std::vector<double> times;
  for (const StepLine& line : lines) {
    parts[0].push_back(line.compute);
    parts[1].push_back(line.exposed_communication);
    parts[2].push_back(line.idle + line.unseen_idle);
    times.push_back(line.time() + line.unseen_idle);
  }
  const double bound = outlier_bound(times);
  const double median = median_of(times);
  const std::array usual{median_of(parts[0]), median_of(parts[1]), median_of(parts[2])};
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (times[i] <= bound) continue;
    const std::array grown{parts[0][i] - usual[0], parts[1][i] - usual[1], parts[2][i] - usual[2]};
    lines[i].excess = times[i] - median;
    lines[i].cause = kCauses.at(std::ranges::max_element(grown) - grown.begin());
  }
}

}  // namespace

void set_steps(Rank& rank, const StepMarks& marks, Notes& notes) {
  rank.steps.clear();
  rank.step_count = marks.size();
  if (rank.intervals.empty()) return;
  auto steps = steps_with_tasks(rank.intervals, marks);
  if (!steps) {
    notes.warn(rank.name + " has steps that run at the same time, so their times are unknown");
    return;
  }
  share_out_gaps(*steps);
  std::vector<TimeRange> ranges(steps->size());
  std::ranges::transform(*steps, ranges.begin(), &Step::range);
  std::vector<Activity> measured = measure_activity(rank.intervals, ranges);
  for (std::size_t i = 0; i < steps->size(); ++i) (*steps)[i].activity = std::move(measured[i]);
  rank.steps = std::move(*steps);
  rank.step_count = rank.steps.size();
}

std::vector<StepLine> step_lines(const Profile& profile) {
  std::map<std::int64_t, std::vector<const Step*>> by_id;
  for (const Rank& rank : profile.ranks) {
    for (const Step& step : rank.steps) by_id[step.id].push_back(&step);
  }
  std::vector<StepLine> lines;
  for (const auto& [id, steps] : by_id) {
    StepLine& line = lines.emplace_back(StepLine{id, INT64_MAX});
    const auto ranks = static_cast<double>(steps.size());
    for (const Step* const step : steps) {
      line.start = std::min(line.start, step->range.begin - profile.origin);
      line.compute += static_cast<double>(step->activity.compute) / ranks;
      line.exposed_communication +=
          static_cast<double>(step->activity.exposed_communication) / ranks;
      line.idle += static_cast<double>(step->activity.idle) / ranks;
      line.unseen_idle += static_cast<double>(step->unseen_idle) / ranks;
    }
  }
  mark_outliers(lines);
  return lines;
}

}  // namespace npukit::profile
