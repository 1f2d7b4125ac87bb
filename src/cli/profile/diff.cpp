#include "profile/analysis/diff.h"

#include <cmath>

#include "cli/profile/commands.h"

namespace npukit::cli::profiling {
namespace {

using namespace profile;

struct DiffArguments {
  std::string before;
  std::string after;
  std::optional<double> fail_over;
  std::uint64_t limit = 10;
};

double rounded_percent(double percent) { return std::round(percent * 1000) / 1000; }

Json to_json(const Totals& totals) {
  return {{"count", totals.count},
          {"total_us", in_microseconds(totals.time)},
          {"mean_us", in_microseconds(totals.mean())}};
}

Json to_json(const Diff& diff) {
  Json changes = Json::array();
  for (const Change& change : diff.changes) {
    const auto percent = change.percent();
    changes.push_back({{"operator", change.name},
                       {"shapes", change.shapes},
                       {"communication", change.is_communication},
                       {"before", to_json(change.before)},
                       {"after", to_json(change.after)},
                       {"added_us", in_microseconds(change.added_time)},
                       {"change_percent", percent ? Json(rounded_percent(*percent)) : Json()}});
  }
  return {{"before", to_json(diff.before)},
          {"after", to_json(diff.after)},
          {"scale", diff.scale},
          {"change_percent", rounded_percent(diff.percent())},
          {"changes", changes}};
}

std::vector<std::string> row_of(const Change& change) {
  const auto mean = [](const Totals& side) {
    return side.count == 0 ? "-" : fmt::format("{} x {}", side.count, format_time(side.mean()));
  };
  std::string each = change.after.count == 0 ? "gone" : "new";
  if (const auto percent = change.percent()) each = fmt::format("{:+.1f}%", *percent);
  return {cell(change.name),
          cell(change.shapes),
          mean(change.before),
          mean(change.after),
          each,
          (change.added_time > 0 ? "+" : "") + format_time(change.added_time)};
}

void print(const Diff& diff, std::uint64_t limit) {
  fmt::print("Compute time: {} -> {} ({:+.1f}%)\n", format_time(diff.before.time),
             format_time(diff.after.time * diff.scale), diff.percent());
  Table slower = {{"Slower", "Input shapes", "Before", "After", "Each", "Total"}};
  Table faster = slower;
  faster.front().front() = "Faster";
  for (const Change& change : diff.changes) {
    if (change.added_time >= 1) slower.push_back(row_of(change));
  }
  for (std::size_t i = diff.changes.size(); i-- > 0;) {
    if (diff.changes[i].added_time <= -1) faster.push_back(row_of(diff.changes[i]));
  }
  if (slower.size() == 1 && faster.size() == 1) fmt::print("No operator changed.\n");
  print_section(std::move(slower), limit);
  print_section(std::move(faster), limit);
}

Result<ExitStatus> run_diff(const DiffArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const Profile before, load(arguments.before, Shapes::Read));
  NPUKIT_ASSIGN(const Profile after, load(arguments.after, Shapes::Read));
  const Result<Diff> diff = compare(before, after);
  Notes notes = before.notes;
  notes.complete &= after.notes.complete;
  for (const std::string& warning : after.notes.warnings) notes.warn(warning);
  for (const std::string& warning : diff ? diff->warnings : std::vector<std::string>()) {
    notes.warn(warning);
  }
  const Json noted = report(notes);
  NPUKIT_TRY(diff);

  const auto regressions =
      arguments.fail_over ? diff->regressions(*arguments.fail_over) : std::vector<std::string>();
  if (json) {
    Json object = to_json(*diff);
    object["regressions"] = regressions;
    object.update(noted);
    print_json(object);
  } else {
    print(*diff, arguments.limit);
    Table table = {{fmt::format("Over the limit of {:g}%", arguments.fail_over.value_or(0))}};
    for (const std::string& regression : regressions) table.push_back({printable(regression)});
    print_section(std::move(table), arguments.limit);
  }
  if (!regressions.empty()) return ExitStatus::CheckFailed;
  if (arguments.fail_over && !notes.complete) {
    return fail(ErrorCode::Corrupt, "--fail-over cannot pass a profile that is not complete");
  }
  return ExitStatus::Done;
}

}  // namespace

void add_diff(Command group) {
  const auto arguments = std::make_shared<DiffArguments>();
  group
      .command("diff", "Show what got slower or faster, by operator and shape",
               "npukit profile diff prof.1 prof --fail-over 5%")
      .text("BEFORE", arguments->before, "The earlier profile: a file or a folder", Need::Required)
      .text("AFTER", arguments->after, "The later profile", Need::Required)
      .parsed("--fail-over PERCENT", into(arguments->fail_over, parse_percent),
              "Exit with 3 if compute time, or an operator with 1% of it, is this much slower")
      .limit(arguments->limit, "Rows in each table (default: 10); --json has all")
      .runs(with(arguments, run_diff));
}

}  // namespace npukit::cli::profiling
