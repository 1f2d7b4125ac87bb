#include "profile/analysis/selection.h"

#include <array>

#include "base/errors.h"
#include "base/text.h"
#include "profile/analysis/steps.h"

namespace npukit::profile {
namespace {

Status end_steps_at(Profile& profile, const std::string& word) {
  bool found = false;
  for (Rank& rank : profile.ranks) {
    std::vector<bool> ends_step;
    ends_step.reserve(rank.tasks.size());
    for (const Group& group : rank.tasks)
      ends_step.push_back(group.name == word || operator_of(group) == word);
    StepMarks marks;
    Nanoseconds begin = 0;
    for (const Interval& task : rank.intervals) {
      if (!ends_step[task.group] || task.start < begin) continue;
      marks.emplace(marks.size() + 1, TimeRange{begin, task.start + 1});
      begin = task.start + 1;
    }
    found |= !marks.empty();
    set_steps(rank, marks, profile.notes);
  }
  if (found) return {};
  return fail(ErrorCode::NotFound, "has no operator type or kernel named '{}'", word);
}

// Leaves the rank only the steps that are wholly selected.
std::vector<TimeRange> chosen_ranges(Rank& rank, const Selection& selection, Nanoseconds origin) {
  if (selection.steps.empty()) {
    TimeRange range = extent_of(rank.intervals);
    if (selection.from) range.begin = std::max(range.begin, origin + *selection.from);
    if (selection.to) range.end = std::min(range.end, origin + *selection.to);
    std::erase_if(rank.steps, [&](const Step& step) {
      return step.range.begin < range.begin || step.range.end > range.end;
    });
    return range.begin < range.end ? std::vector{range} : std::vector<TimeRange>();
  }
  std::erase_if(rank.steps, [&](const Step& step) {
    return std::ranges::none_of(selection.steps, [&](const StepRange& ids) {
      return ids.first <= step.id && step.id <= ids.second;
    });
  });
  std::vector<TimeRange> ranges(rank.steps.size());
  std::ranges::transform(rank.steps, ranges.begin(), &Step::range);
  return ranges;
}

void narrow(Rank& rank, const std::vector<TimeRange>& ranges) {
  for (Group& group : rank.tasks) group.totals = {};
  rank.op_totals.clear();
  for (const TimeRange& range : ranges) {
    std::for_each(first_from(rank.intervals, range.begin), first_from(rank.intervals, range.end),
                  [&](const Interval& task) { rank.tasks[task.group].totals.add(task); });
  }
  const auto is_outside = [&](const auto& task) {
    const auto range = std::ranges::upper_bound(ranges, task.start, {}, &TimeRange::end);
    return range == ranges.end() || task.start < range->begin;
  };
  std::erase_if(rank.collectives, is_outside);
  std::erase_if(rank.counted, is_outside);
  rank.activity.reset();
  for (const Activity& part : measure_activity(rank.intervals, ranges)) {
    rank.activity = rank.activity.value_or(Activity()) += part;
  }
  rank.step_count = rank.steps.size();
}

std::string why_empty(const Profile& profile, const Selection& selection) {
  if (selection.steps.empty()) {
    Nanoseconds end = profile.origin;
    for (const Rank& rank : profile.ranks) end = std::max(end, extent_of(rank.intervals).end);
    return fmt::format("has nothing in that range: it ends {} after its first task starts",
                       format_time(static_cast<double>(end - profile.origin)));
  }
  const std::vector<StepLine> steps = step_lines(profile);
  if (steps.empty()) return "marks no steps: name the operator that ends each with --step-end";
  return fmt::format("has none of those steps: its first is {}, and its last {}", steps.front().id,
                     steps.back().id);
}

}  // namespace

Result<std::vector<StepRange>> parse_steps(std::string_view text) {
  std::vector<StepRange> ranges;
  for (const std::string_view item : split(text, ',')) {
    const std::size_t dash = item.find('-');
    const auto first = parse_integer<std::int64_t>(trim(item.substr(0, dash)));
    const std::string_view end = trim(item.substr(dash + 1));
    const auto last = end.empty() ? INT64_MAX : parse_integer<std::int64_t>(end);
    if (!first || !last || *last < *first) {
      ranges.clear();
      break;
    }
    ranges.emplace_back(*first, *last);
  }
  if (!ranges.empty()) return ranges;
  return fail(ErrorCode::InvalidArgument, "'{}' is not a list of steps such as 3,5-8 or 2-", text);
}

Result<Nanoseconds> parse_offset(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, int>, 5> kUnits{
      {{"ns", 0}, {"us", 3}, {"ms", 6}, {"s", 9}, {"", 9}}};
  const auto& [unit, digits] =
      *std::ranges::find_if(kUnits, [&](auto& known) { return text.ends_with(known.first); });
  const auto time = parse_scaled(trim(text.substr(0, text.size() - unit.size())), digits);
  if (time && *time >= 0 && *time <= kMaxTime) return *time;
  return fail(ErrorCode::InvalidArgument, "'{}' is not a time such as 250us, 1.5ms or 2s", text);
}

Status select(Profile& profile, const Selection& selection) {
  const bool narrows = !selection.steps.empty() || selection.from || selection.to;
  if (!narrows && selection.step_end.empty()) return {};
  const auto is_timed = [](const Rank& rank) { return rank.activity.has_value(); };
  if (profile.ranks.empty() || !std::ranges::all_of(profile.ranks, is_timed)) {
    return fail(ErrorCode::InvalidArgument, "has no start times of tasks, which a selection needs");
  }
  if (!selection.step_end.empty()) NPUKIT_TRY(end_steps_at(profile, selection.step_end));
  if (!narrows) return {};

  const std::string cause = why_empty(profile, selection);
  for (Rank& rank : profile.ranks) {
    narrow(rank, chosen_ranges(rank, selection, profile.origin));
    if (!rank.activity) profile.notes.missing(rank.name + " has nothing in the selection");
  }
  std::erase_if(profile.ranks, std::not_fn(is_timed));
  // Tables give only the totals of these.
  profile.host_calls.clear();
  if (profile.ranks.empty()) return fail(ErrorCode::NotFound, "{}", cause);
  return {};
}

}  // namespace npukit::profile
