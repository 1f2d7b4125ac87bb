#include "profile/analysis/diff.h"

#include <cmath>

#include "base/errors.h"
#include "profile/analysis/statistics.h"
#include "profile/analysis/steps.h"

namespace npukit::profile {
namespace {

constexpr double kMinShareToJudge = 0.01;

// Whether any compute group has this field.
bool knows(const Profile& profile, std::string Group::* field) {
  return std::ranges::any_of(profile.ranks, [&](const Rank& rank) {
    return std::ranges::any_of(rank.operators(), [&](const Group& group) {
      return !group.is_communication() && group.*field != kUnknown;
    });
  });
}

// MindSpore numbers its kernels anew each time that it compiles a graph: "Default/MemSet-op556".
std::string without_serial(const std::string& name) {
  const std::string stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return stem != name && stem.ends_with("-op") ? stem.substr(0, stem.size() - 3) : name;
}

// It goes by the spread between the calls of each collective, on the rank where that is widest.
std::optional<double> communication_error_of(const Profile& profile) {
  constexpr std::size_t kMinCalls = 50;
  double widest = 0;
  for (const Rank& rank : profile.ranks) {
    if (rank.step_count != 0 || rank.collectives.size() < kMinCalls) return std::nullopt;
    std::map<std::string, std::vector<double>> calls;
    for (const Collective& call : rank.collectives)
      calls[operator_of(rank.tasks[call.group])].push_back(static_cast<double>(call.time));
    double total = 0;
    double squares = 0;
    for (const auto& [name, times] : calls) {
      // A collective that ran once shows no spread, so all of its time is in doubt.
      const double usual = times.size() > 1 ? mean_of(times) : 0;
      for (const double time : times) {
        total += time;
        squares += (time - usual) * (time - usual);
      }
    }
    if (total > 0) widest = std::max(widest, std::sqrt(squares) / total);
  }
  return widest;
}

// Whether a spreadsheet has left too little of the start times to tell the time of a step.
bool is_too_coarse(const Profile& profile) {
  constexpr Nanoseconds kMinSpan = 100 * kRoundedStartStep;
  return profile.notes.has_rounded_starts &&
         std::ranges::any_of(profile.ranks, [](const Rank& rank) {
           return !rank.activity || rank.activity->span < kMinSpan;
         });
}

// The most that any rank has in a step.
struct Slowest {
  double time = 0;
  double own_time = 0;

  void add(const Activity& activity, Nanoseconds unseen_idle, double steps) {
    const auto unseen = static_cast<double>(unseen_idle);
    time = std::max(time, static_cast<double>(activity.span) / steps + unseen);
    own_time =
        std::max(own_time, static_cast<double>(activity.compute + activity.idle) / steps + unseen);
  }
};

// A profile, and where its figures go.
struct Side {
  const Profile& profile;
  Totals Diff::* compute;
  Totals Change::* totals;
  std::vector<double> Samples::* samples;
};

class Comparison {
 public:
  Comparison(const Profile& before, const Profile& after)
      : before_{before, &Diff::before, &Change::before, &Samples::before},
        after_{after, &Diff::after, &Change::after, &Samples::after} {}

  Result<Diff> run() {
    gather_notes();
    by_type_ =
        both_know(&Group::op_type, "only one profile has operator types, so kernels are compared");
    by_shape_ =
        both_know(&Group::shapes, "only one profile has shapes, so they are not told apart");
    add_operators(before_);
    add_operators(after_);
    if (diff_.before.time == 0 || diff_.after.time == 0) {
      return fail(ErrorCode::InvalidArgument, "the {} profile has no compute time to compare",
                  diff_.before.time == 0 ? "first" : "second");
    }
    by_steps_ = every_rank([](const Rank& rank) { return rank.step_count != 0; });
    diff_.has_steps = by_steps_;
    diff_.communication_error = communication_error_of(before_.profile);
    diff_.scale = amount_of_work(before_) / amount_of_work(after_);
    if (diff_.scale != 1) {
      diff_.notes.warn(fmt::format(
          "the profiles differ in steps or ranks, so the second's totals are multiplied by {:.4g}",
          diff_.scale));
    }
    add_samples();
    for (auto& [key, change] : changes_) {
      change.added_time = change.after.time * diff_.scale - change.before.time;
      diff_.changes.push_back(std::move(change));
    }
    std::ranges::stable_sort(diff_.changes, std::greater(), &Change::added_time);
    return std::move(diff_);
  }

 private:
  void gather_notes() {
    diff_.notes = before_.profile.notes;
    diff_.notes.complete &= after_.profile.notes.complete;
    for (const std::string& warning : after_.profile.notes.warnings) diff_.notes.warn(warning);
    if (is_too_coarse(before_.profile) || is_too_coarse(after_.profile)) {
      diff_.notes.missing(
          "cannot judge the time of a step: the rounded start times are too coarse for it");
    }
    const std::size_t had = before_.profile.ranks.size();
    if (const std::size_t has = after_.profile.ranks.size(); has < had) {
      diff_.notes.missing(
          fmt::format("the first profile has {} ranks, and the second only {}", had, has));
    }
  }

  bool every_rank(bool (*holds)(const Rank&)) const {
    return std::ranges::all_of(before_.profile.ranks, holds) &&
           std::ranges::all_of(after_.profile.ranks, holds);
  }

  bool both_know(std::string Group::* field, const char* otherwise) {
    const bool first = knows(before_.profile, field);
    const bool second = knows(after_.profile, field);
    if (first != second) diff_.notes.warn(otherwise);
    return first && second;
  }

  [[nodiscard]] double amount_of_work(const Side& side) const {
    std::size_t amount = 0;
    for (const Rank& rank : side.profile.ranks) amount += by_steps_ ? rank.step_count : 1;
    return static_cast<double>(amount);
  }

  [[nodiscard]] const std::vector<Group>& compute_groups(const Rank& rank) const {
    return by_type_ || rank.tasks.empty() ? rank.operators() : rank.tasks;
  }

  Change& change_of(const Group& group) {
    const bool communicates = group.is_communication();
    const std::string name =
        by_type_ || communicates ? operator_of(group) : without_serial(group.name);
    const std::string shapes = by_shape_ ? group.shapes : std::string(kUnknown);
    return changes_.try_emplace({name, shapes, communicates}, Change{name, shapes, communicates})
        .first->second;
  }

  void add_operators(const Side& side) {
    for (const Rank& rank : side.profile.ranks) {
      for (const Group& group : compute_groups(rank)) {
        if (group.is_communication() || group.totals.count == 0) continue;
        change_of(group).*side.totals += group.totals;
        diff_.*side.compute += group.totals;
      }
      for (const Group& group : rank.tasks) {
        if (group.is_communication() && group.totals.count != 0)
          change_of(group).*side.totals += group.totals;
      }
    }
  }

  [[nodiscard]] bool is_judged(const Change& change) const {
    const double share =
        std::max(change.before.time / diff_.before.time, change.after.time / diff_.after.time);
    return !change.is_communication && change.percent() && share >= kMinShareToJudge;
  }

  void add_samples() {
    const bool has_timed_steps = every_rank([](const Rank& rank) { return !rank.steps.empty(); });
    const bool is_timed = every_rank([](const Rank& rank) { return rank.activity.has_value(); });
    if (!is_timed)
      diff_.notes.warn(
          "a profile has no start times, so idle time and the time of a step are not compared");
    for (const Side& side : {before_, after_}) {
      if (has_timed_steps) {
        add_step_times(side);
        add_task_times(side);
      } else {
        (diff_.steps.task_time.*side.samples)
            .push_back((diff_.*side.compute).time / amount_of_work(side));
        (diff_.steps.most_task_time.*side.samples).push_back(most_task_time(side));
        if (is_timed) add_whole_time(side);
      }
      for (auto& [key, change] : changes_) {
        std::vector<double>& samples = change.per_task.*side.samples;
        if (is_judged(change) && samples.empty()) samples.push_back((change.*side.totals).mean());
      }
    }
  }

  [[nodiscard]] double steps_of(const Rank& rank) const {
    return static_cast<double>(by_steps_ ? rank.step_count : 1);
  }

  [[nodiscard]] double most_task_time(const Side& side) const {
    double most = 0;
    for (const Rank& rank : side.profile.ranks) {
      double time = 0;
      for (const Group& group : compute_groups(rank))
        time += group.is_communication() ? 0 : group.totals.time;
      most = std::max(most, time / steps_of(rank));
    }
    return most;
  }

  void add_step(const Side& side, const StepLine& step, const Slowest& slowest) {
    StepSamples& steps = diff_.steps;
    (steps.time.*side.samples).push_back(step.time() + step.unseen_idle);
    (steps.compute.*side.samples).push_back(step.compute);
    (steps.exposed_communication.*side.samples).push_back(step.exposed_communication);
    (steps.idle.*side.samples).push_back(step.idle + step.unseen_idle);
    (steps.most_time.*side.samples).push_back(slowest.time);
    (steps.own_time.*side.samples).push_back(slowest.own_time);
  }

  void add_whole_time(const Side& side) {
    StepLine whole;
    Slowest slowest;
    const double amount = amount_of_work(side);
    for (const Rank& rank : side.profile.ranks) {
      const Activity& activity = *rank.activity;
      whole.compute += static_cast<double>(activity.compute) / amount;
      whole.exposed_communication += static_cast<double>(activity.exposed_communication) / amount;
      whole.idle += static_cast<double>(activity.idle) / amount;
      slowest.add(activity, 0, steps_of(rank));
    }
    add_step(side, whole, slowest);
  }

  void add_step_times(const Side& side) {
    std::map<std::int64_t, Slowest> slowest;
    for (const Rank& rank : side.profile.ranks) {
      for (const Step& step : rank.steps) slowest[step.id].add(step.activity, step.unseen_idle, 1);
    }
    for (const StepLine& step : step_lines(side.profile)) add_step(side, step, slowest[step.id]);
  }

  // The operator of each of the rank's groups, or null if it is not judged by its tasks.
  std::vector<Change*> judged_changes(const Rank& rank) {
    std::vector<Change*> judged(rank.tasks.size());
    for (std::size_t i = 0; i < judged.size() && &compute_groups(rank) == &rank.tasks; ++i) {
      if (rank.tasks[i].totals.count == 0) continue;
      if (Change& change = change_of(rank.tasks[i]); is_judged(change)) judged[i] = &change;
    }
    return judged;
  }

  void add_task_times(const Side& side) {
    struct InStep {
      Totals ranks;  // Of the sum of each rank's compute tasks.
      double most = 0;
      std::map<Change*, Totals> operators;
    };
    std::map<std::int64_t, InStep> steps;
    for (const Rank& rank : side.profile.ranks) {
      const std::vector<Change*> judged = judged_changes(rank);
      for (const Step& step : rank.steps) {
        InStep& sums = steps[step.id];
        Totals own;
        std::for_each(first_from(rank.intervals, step.range.begin),
                      first_from(rank.intervals, step.range.end), [&](const Interval& task) {
                        if (!task.is_communication) own.add(task);
                        if (judged[task.group] != nullptr)
                          sums.operators[judged[task.group]].add(task);
                      });
        sums.ranks += {1, own.time};
        sums.most = std::max(sums.most, own.time);
      }
    }
    for (const auto& [id, sums] : steps) {
      (diff_.steps.task_time.*side.samples).push_back(sums.ranks.mean());
      (diff_.steps.most_task_time.*side.samples).push_back(sums.most);
      for (const auto& [change, totals] : sums.operators)
        (change->per_task.*side.samples).push_back(totals.mean());
    }
  }

  Side before_;
  Side after_;
  bool by_type_ = false;
  bool by_shape_ = false;
  bool by_steps_ = false;
  std::map<std::tuple<std::string, std::string, bool>, Change> changes_;
  Diff diff_;
};

}  // namespace

std::optional<double> Change::percent() const {
  if (before.mean() == 0 || after.count == 0) return std::nullopt;
  return 100 * (after.mean() / before.mean() - 1);
}

Result<Diff> compare(const Profile& before, const Profile& after) {
  return Comparison(before, after).run();
}

}  // namespace npukit::profile
