#include "profile/analysis/diff.h"

#include "base/errors.h"
#include "profile/analysis/summary.h"

namespace npukit::profile {
namespace {

constexpr double kLeastShareToJudge = 0.01;
// So that exactly 5% is not over 5% by a rounding error.
constexpr double kPercentTolerance = 1e-9;

// Whether any compute group has this field.
bool knows(const Profile& profile, std::string Group::* field) {
  return std::ranges::any_of(profile.ranks, [&](const Rank& rank) {
    return std::ranges::any_of(rank.operators(), [&](const Group& group) {
      return !group.is_communication && group.*field != kUnknown;
    });
  });
}

bool knows_steps(const Profile& profile) {
  return std::ranges::all_of(profile.ranks, [](const Rank& rank) { return rank.steps != 0; });
}

double amount_of_work(const Profile& profile, bool by_steps) {
  std::size_t amount = 0;
  for (const Rank& rank : profile.ranks) amount += by_steps ? rank.steps : 1;
  return static_cast<double>(amount);
}

}  // namespace

std::optional<double> Change::percent() const {
  if (before.mean() == 0 || after.count == 0) return std::nullopt;
  return 100 * (after.mean() / before.mean() - 1);
}

std::vector<std::string> Diff::regressions(double limit) const {
  std::vector<std::string> found;
  limit += kPercentTolerance;
  if (percent() > limit) found.push_back(fmt::format("compute time grew by {:.1f}%", percent()));
  for (const Change& change : changes) {
    const double share = std::max(change.before.time / before.time, change.after.time / after.time);
    if (change.is_communication || share < kLeastShareToJudge) continue;
    if (const double growth = change.percent().value_or(0); growth > limit) {
      const std::string shapes = change.shapes == kUnknown ? "" : " [" + change.shapes + "]";
      found.push_back(fmt::format("{}{} is {:.1f}% slower", change.name, shapes, growth));
    }
  }
  return found;
}

Result<Diff> compare(const Profile& before, const Profile& after) {
  Diff diff;
  const auto both_know = [&](std::string Group::* field, const char* otherwise) {
    const bool first = knows(before, field);
    const bool second = knows(after, field);
    if (first != second) diff.warnings.emplace_back(otherwise);
    return first && second;
  };
  const bool by_type =
      both_know(&Group::op_type, "only one profile has operator types, so kernels are compared");
  const bool by_shape =
      both_know(&Group::shapes, "only one profile has shapes, so they are not told apart");

  std::map<std::tuple<std::string, std::string, bool>, Change> changes;
  const auto add = [&](const Group& group, Totals Change::* side) {
    const std::string name = by_type || group.is_communication ? operator_of(group) : group.name;
    const std::string shapes = by_shape ? group.shapes : std::string(kUnknown);
    const Change blank{name, shapes, group.is_communication};
    changes.try_emplace({name, shapes, group.is_communication}, blank).first->second.*side +=
        group.totals;
  };
  const auto add_profile = [&](const Profile& profile, Totals Change::* side, Totals& compute) {
    for (const Rank& rank : profile.ranks) {
      for (const Group& group : by_type || rank.tasks.empty() ? rank.operators() : rank.tasks) {
        if (group.is_communication) continue;
        add(group, side);
        compute += group.totals;
      }
      for (const Group& group : rank.tasks) {
        if (group.is_communication) add(group, side);
      }
    }
  };
  add_profile(before, &Change::before, diff.before);
  add_profile(after, &Change::after, diff.after);
  if (diff.before.time == 0 || diff.after.time == 0) {
    return fail(ErrorCode::InvalidArgument, "the {} profile has no compute time to compare",
                diff.before.time == 0 ? "first" : "second");
  }

  const bool by_steps = knows_steps(before) && knows_steps(after);
  diff.scale = amount_of_work(before, by_steps) / amount_of_work(after, by_steps);
  if (diff.scale != 1) {
    diff.warnings.push_back(fmt::format(
        "the profiles differ in steps or ranks, so the second's totals are multiplied by {:.4g}",
        diff.scale));
  }
  for (auto& [key, change] : changes) {
    change.added_time = change.after.time * diff.scale - change.before.time;
    diff.changes.push_back(std::move(change));
  }
  std::ranges::stable_sort(diff.changes, std::greater(), &Change::added_time);
  return diff;
}

}  // namespace npukit::profile
