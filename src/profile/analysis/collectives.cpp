#include "profile/analysis/collectives.h"

#include <map>

namespace npukit::profile {
namespace {

// One rank's collectives of one name, in order of their starts.
using Series = std::vector<Collective*>;

// HCCL numbers a group's collectives, so a name means the same on every rank.
std::string matching_name(const std::string& name) {
  constexpr std::string_view kReceive = "hcom_receive_";
  return name.starts_with(kReceive) ? "hcom_send_" + name.substr(kReceive.size()) : name;
}

bool is_between_two(const std::string& name) {
  return name.starts_with("hcom_send_") || name.starts_with("hcom_batchSendRecv_");
}

void compare_parts(const std::vector<Collective*>& parts) {
  if (parts.size() < 2) return;
  const Nanoseconds shortest = std::ranges::min(parts, {}, &Collective::time)->time;
  double waited = 0;
  for (Collective* const part : parts) {
    part->is_split = true;
    part->wait = part->lead = part->time - shortest;
    part->transfer = shortest;
    waited += static_cast<double>(part->lead);
  }
  const auto ties = static_cast<double>(std::ranges::count(parts, shortest, &Collective::time));
  const auto others = static_cast<double>(parts.size() - 1);
  for (Collective* const part : parts) {
    const auto lead = static_cast<double>(part->lead);
    part->waited_for = part->lead == 0 ? waited / ties : 0;
    part->lateness = (waited - lead) / others - lead;
  }
}

// The one of `series` that overlaps `part` and ends nearest to it, or null.
Collective* overlapping(const Series& series, const Collective& part) {
  const auto end_of = [](const Collective* other) { return other->start + other->time; };
  const Nanoseconds end = end_of(&part);
  auto nearest = std::ranges::lower_bound(series, end, {}, &Collective::start);
  if (nearest == series.begin()) return nullptr;
  --nearest;
  if (nearest != series.begin() &&
      std::abs(end_of(nearest[-1]) - end) < std::abs(end_of(*nearest) - end))
    --nearest;
  return end_of(*nearest) > part.start && !(*nearest)->is_split ? *nearest : nullptr;
}

// A kernel such as MoE's dispatch has one name for all its runs. They pair off in order if every
// rank has as many, and otherwise only the clock can tell.
void compare_series(const std::vector<Series>& ranks) {
  const Series& fewest = *std::ranges::min_element(ranks, {}, &Series::size);
  const bool in_order = std::ranges::max_element(ranks, {}, &Series::size)->size() == fewest.size();
  for (std::size_t i = 0; i < fewest.size(); ++i) {
    std::vector<Collective*> parts;
    for (const Series& series : ranks) {
      Collective* const part =
          in_order || &series == &fewest ? series[i] : overlapping(series, *fewest[i]);
      if (part != nullptr) parts.push_back(part);
    }
    compare_parts(parts);
  }
}

// The profiler sees inside a collective, but often lists 0 for one or both of its times.
void apply_listed(const std::vector<ListedTime>& listed, const Series& series) {
  if (listed.size() != series.size()) return;
  for (std::size_t i = 0; i < series.size(); ++i) {
    Collective& part = *series[i];
    part.is_split |= listed[i].wait > 0 || listed[i].transit > 0;
    part.wait = std::min(std::max(part.wait, listed[i].wait), part.time);
    if (listed[i].transit > 0) part.transfer = listed[i].transit;
    part.transfer = std::min(part.transfer, part.time - part.wait);
  }
}

std::map<std::string, Series> list_collectives(Rank& rank) {
  for (const Interval& task : rank.intervals) {
    if (task.is_communication)
      rank.collectives.push_back({task.start, task.end - task.start, task.group});
  }
  std::map<std::string, Series> by_name;
  for (Collective& part : rank.collectives) by_name[rank.tasks[part.group].name].push_back(&part);
  return by_name;
}

}  // namespace

void drop_repeated_collectives(Rank& rank) {
  const auto is_kernel_group = [](const Group& group) {
    return group.role == Role::CollectiveKernel;
  };
  const auto is_listed = [](const Group& group) {
    return group.role == Role::Communication && is_communication(group.core);
  };
  if (std::ranges::none_of(rank.tasks, is_kernel_group) ||
      std::ranges::none_of(rank.tasks, is_listed))
    return;
  for (Group& group : rank.tasks) {
    if (is_kernel_group(group)) group.totals = {};
  }
  std::vector<TimeRange> listed;  // Each with the latest end so far, which puts those in order too.
  for (const Interval& task : rank.intervals) {
    if (!task.is_communication || !is_listed(rank.tasks[task.group])) continue;
    listed.push_back(
        {task.start, std::max(Nanoseconds{task.end}, listed.empty() ? 0 : listed.back().end)});
  }
  std::erase_if(rank.intervals, [&](const Interval& task) {
    if (!task.is_communication || !is_kernel_group(rank.tasks[task.group])) return false;
    const auto next =
        std::ranges::upper_bound(listed, Nanoseconds{task.start}, {}, &TimeRange::end);
    if (next != listed.end() && next->begin <= task.end) return true;
    rank.tasks[task.group].totals.add(task);
    return false;
  });
}

void split_collectives(std::vector<Rank>& ranks) {
  std::vector<std::map<std::string, Series>> own;
  std::map<std::string, std::vector<Series>> shared;
  for (Rank& rank : ranks) {
    own.push_back(list_collectives(rank));
    if (ranks.size() == 1) break;
    for (const auto& [name, series] : own.back()) shared[matching_name(name)].push_back(series);
  }
  for (const auto& [name, series] : shared) {
    // Among more than two ranks, the name does not say who sent to whom.
    if (series.size() == 2 || !is_between_two(name)) compare_series(series);
  }
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    for (const auto& [name, listed] : std::exchange(ranks[i].listed_times, {})) {
      if (own[i].contains(name)) apply_listed(listed, own[i].at(name));
    }
  }
}

}  // namespace npukit::profile
