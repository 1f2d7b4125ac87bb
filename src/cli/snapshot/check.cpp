#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

struct CheckArguments {
  Source source;
  std::uint64_t max_peak = 0;
  std::uint64_t max_peak_allocated = 0;
  std::uint64_t max_allocated = 0;
  std::optional<double> max_fragmentation;
  bool no_oom = false;
  bool no_leaks = false;
};

constexpr std::size_t kShownAsText = 10;

Json problems_of(const History& history, const OwnFrames& own, const CheckArguments& arguments) {
  Json problems = Json::array();
  const auto add = [&](std::string_view check, const std::string& message) {
    problems.push_back({{"check", check}, {"message", message}});
  };
  const auto budget = [&](std::string_view check, std::string_view what, std::int64_t bytes,
                          std::uint64_t most) {
    if (most == 0 || std::cmp_less_equal(bytes, most)) return;
    add(check,
        fmt::format("{} is {}, which is {} over the budget of {}", what, format_bytes(bytes),
                    format_size(static_cast<std::uint64_t>(bytes) - most), format_size(most)));
  };
  budget("max-peak", "the reserved peak", history.peak_reserved.bytes, arguments.max_peak);
  budget("max-peak-allocated", "the allocated peak", history.peak_allocated.bytes,
         arguments.max_peak_allocated);
  budget("max-allocated", "the final allocated size", history.at_end.allocated,
         arguments.max_allocated);
  const Json summary = summary_json(history);
  const double percent = 100 * summary["fragmentation"].get<double>();
  if (percent > arguments.max_fragmentation.value_or(percent)) {
    add("max-fragmentation", fmt::format("fragmentation is {:.1f}%, over the budget of {}%",
                                         percent, *arguments.max_fragmentation));
  }
  if (arguments.no_oom && summary["oom_events"] != 0)
    add("no-oom", fmt::format("requests that ran out of memory: {}", summary["oom_events"].dump()));
  if (arguments.no_leaks) {
    for (const Leak& leak : find_leaks(history))
      add("no-leaks",
          fmt::format("{} grew by {}", own.text(leak.stack), format_bytes(leak.growth_bytes)));
  }
  for (const std::string& fault : find_inconsistencies(*history.device)) add("segments", fault);
  for (const Mismatch& mismatch : history.mismatches)
    add("replay", fmt::format("event {}: {}", mismatch.event, mismatch.message));
  return problems;
}

// A check with nothing to look at holds, which its user must not take for a pass.
std::vector<std::string> untested(const Opened& opened, const CheckArguments& arguments) {
  if (opened.histories.empty()) return {"the snapshot is empty, so nothing was checked"};
  std::vector<std::string> warnings;
  const bool asks_of_the_past = arguments.max_peak != 0 || arguments.max_peak_allocated != 0 ||
                                arguments.no_oom || arguments.no_leaks;
  for (const History& history : opened.histories) {
    if (!asks_of_the_past || history.end() != 0) continue;
    warnings.push_back(fmt::format("device {} has no history, so only its final state was checked",
                                   history.device->device));
  }
  return warnings;
}

void print_check(const Json& device) {
  const Json& problems = device["problems"];
  fmt::print("Device {}: {}\n", device["device"].dump(), problems.empty() ? "ok" : "FAILED");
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
    const Json problems = problems_of(history, opened->own, arguments);
    ok &= problems.empty();
    devices.push_back({{"device", history.device->device},
                       {"ok", problems.empty()},
                       {"mismatches", history.mismatch_count},
                       {"problems", problems},
                       {"notes", notes_on(history)}});
  }
  const std::vector<std::string> warnings = untested(*opened, arguments);
  print_warnings(warnings);
  json ? print_json({{"ok", ok}, {"devices", devices}, {"warnings", warnings}})
       : print_devices(devices, false, print_check);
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
  reading(group, "check", "Check consistency and budgets; exit with 3 if one does not hold",
          "job.pickle --max-peak 60G --no-leaks", arguments->source)
      .size("--max-peak", arguments->max_peak, "The most that a device may ever have reserved")
      .size("--max-peak-allocated", arguments->max_peak_allocated,
            "The most that it may ever have allocated")
      .size("--max-allocated", arguments->max_allocated,
            "The most that it may have allocated at the end")
      .parsed("--max-fragmentation PERCENT", into(arguments->max_fragmentation, parse_share),
              "The most fragmentation at the end")
      .flag("--no-oom", arguments->no_oom, "No request may have failed")
      .flag("--no-leaks", arguments->no_leaks, "No stack may keep growing")
      .runs(with(arguments, run_check));
}

}  // namespace npukit::cli::snapshots
