#include "cli/snapshot/commands.h"
#include "snapshot/analysis/checks.h"

namespace npukit::cli::snapshots {
namespace {

struct CheckArguments {
  Source source;
  Budgets budgets;
};

constexpr std::size_t kShownAsText = 10;

void print_check(const Json& device) {
  const Json& problems = device["problems"];
  fmt::print("{}: {}\n", title_of(device), problems.empty() ? "ok" : "FAILED");
  for (std::size_t i = 0; i < std::min(problems.size(), kShownAsText); ++i) {
    fmt::print("  {}: {}\n", shown(problems[i]["check"]), shown(problems[i]["message"]));
  }
  if (problems.size() > kShownAsText) fmt::print("  and more (see --json)\n");
}

Result<ExitStatus> run_check(const CheckArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  Json devices = Json::array();
  bool ok = true;
  for (const History& history : opened->histories) {
    Json problems = Json::array();
    for (const Problem& problem : find_problems(history, opened->own, arguments.budgets))
      problems.push_back({{"check", problem.check}, {"message", problem.message}});
    ok &= problems.empty();
    devices.push_back({{"device", history.device->device},
                       {"ok", problems.empty()},
                       {"mismatches", history.mismatch_count},
                       {"problems", problems},
                       {"notes", notes_on(history)}});
  }
  const std::vector<std::string> warnings = find_unchecked(opened->histories, arguments.budgets);
  print_warnings(warnings);
  Json report = {{"ok", ok}};
  report.update(with_host_apart(devices));
  report["warnings"] = warnings;
  json ? print_json(report) : print_devices(devices, false, print_check);
  return ok ? ExitStatus::Done : ExitStatus::CheckFailed;
}

}  // namespace

void add_check(Command group) {
  const auto arguments = std::make_shared<CheckArguments>();
  const auto parse_share = [](std::string_view text) -> Result<double> {
    auto percent = parse_percent(text);
    if (percent.value_or(0) <= 100) return percent;
    return fail(ErrorCode::InvalidArgument, "'{}' is not a percentage from 0 to 100", text);
  };
  Command command =
      reading(group, "check", "Check consistency and budgets; exit with 3 if one does not hold",
              "job.pickle --max-peak 60G --no-leaks", arguments->source);
  add_own_option(command, arguments->source);
  command
      .size("--max-peak", arguments->budgets.max_peak,
            "The most that a device may ever have reserved")
      .size("--max-peak-allocated", arguments->budgets.max_peak_allocated,
            "The most that it may ever have allocated")
      .size("--max-allocated", arguments->budgets.max_allocated,
            "The most that it may have allocated at the end")
      .parsed("--max-fragmentation PERCENT",
              into(arguments->budgets.max_fragmentation, parse_share),
              "The most fragmentation at the end")
      .flag("--no-oom", arguments->budgets.no_oom, "No request may have failed")
      .flag("--no-leaks", arguments->budgets.no_leaks, "No stack may keep growing")
      .runs(with(arguments, run_check));
}

}  // namespace npukit::cli::snapshots
