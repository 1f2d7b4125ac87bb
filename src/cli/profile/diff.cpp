#include "profile/analysis/diff.h"

#include "cli/profile/commands.h"
#include "cli/profile/json.h"
#include "profile/analysis/statistics.h"

namespace npukit::cli::profiling {
namespace {

using namespace profile;

struct DiffArguments {
  std::string before;
  std::string after;
  std::optional<double> fail_over;
  std::string encoding;
  Selection selection;
  std::uint64_t limit = kDefaultRows;
};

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

void print_step_change(const StepSamples& steps) {
  if (steps.time.before.empty()) return;
  Table table = {{"Mean step", "Before", "After", "Change"}};
  for (const auto& [title, samples] : {std::pair{"Time", &steps.time},
                                       {"  computing", &steps.compute},
                                       {"  only communicating", &steps.exposed_communication},
                                       {"  idle", &steps.idle}}) {
    const double before = mean_of(samples->before);
    const double after = mean_of(samples->after);
    table.push_back({title, format_time(before), format_time(after),
                     before > 0 ? fmt::format("{:+.1f}%", 100 * (after / before - 1)) : "-"});
  }
  table.push_back({"Steps compared", std::to_string(steps.time.before.size()),
                   std::to_string(steps.time.after.size()), "-"});
  print_section(std::move(table), UINT64_MAX);
}

void print_sentences(const std::string& title, const std::vector<std::string>& sentences,
                     std::uint64_t limit) {
  Table table = {{title}};
  for (const std::string& sentence : sentences) table.push_back({printable(sentence)});
  print_section(std::move(table), limit);
}

void print(const Diff& diff, std::uint64_t limit) {
  fmt::print("Compute time: {} -> {} ({:+.1f}%)\n", format_time(diff.before.time),
             format_time(diff.after.time * diff.scale), diff.percent());
  print_step_change(diff.steps);
  Table slower = {{"Slower", "Input shapes", "Before", "After", "Each", "Total"}};
  Table faster = slower;
  faster.front().front() = "Faster";
  for (const Change& change : diff.changes) {
    if (change.added_time >= 1) slower.push_back(row_of(change));
  }
  for (std::size_t i = diff.changes.size(); i-- > 0;) {
    if (diff.changes[i].added_time <= -1) faster.push_back(row_of(diff.changes[i]));
  }
  if (slower.size() == 1 && faster.size() == 1) fmt::print("\nNo operator changed.\n");
  print_section(std::move(slower), limit);
  print_section(std::move(faster), limit);
}

Result<ExitStatus> run_diff(const DiffArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const Profile before, load(arguments.before, arguments.encoding, Detail::Comparison,
                                           arguments.selection));
  NPUKIT_ASSIGN(const Profile after,
                load(arguments.after, arguments.encoding, Detail::Comparison, arguments.selection));
  NPUKIT_ASSIGN(const Diff diff, diff_of(before, after));
  const Json notes = report(diff.notes);
  const Verdict verdict = arguments.fail_over ? judge(diff, *arguments.fail_over) : Verdict();
  if (json) {
    Json object = diff_json(diff, verdict);
    object.update(notes);
    print_json(object);
  } else {
    print(diff, arguments.limit);
    const std::string over =
        fmt::format("Over the limit of {:g}%", arguments.fail_over.value_or(0));
    print_sentences(over + ", but within noise", verdict.within_noise, arguments.limit);
    print_sentences(over, verdict.regressions, arguments.limit);
  }
  return arguments.fail_over ? gate_status(diff, verdict) : ExitStatus::Done;
}

}  // namespace

void add_diff(Command group) {
  const auto arguments = std::make_shared<DiffArguments>();
  Command command =
      group.command("diff", "Show what got slower or faster: steps, operators and shapes",
                    "npukit profile diff prof.1 prof --fail-over 5%");
  command
      .text("BEFORE", arguments->before, "The earlier profile: a file or a folder", Need::Required)
      .text("AFTER", arguments->after, "The later profile", Need::Required)
      .limit(arguments->limit, "Rows in each table (default: 10); --json has all");
  add_fail_over(command, arguments->fail_over);
  add_selection(command, arguments->selection);
  command.encoding(arguments->encoding);
  command.runs(with(arguments, run_diff));
}

}  // namespace npukit::cli::profiling
