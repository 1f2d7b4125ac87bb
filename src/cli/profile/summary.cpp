#include "profile/analysis/summary.h"

#include "cli/profile/commands.h"
#include "cli/profile/json.h"
#include "profile/analysis/statistics.h"

namespace npukit::cli::profiling {
namespace {

using namespace profile;

struct SummaryArguments {
  std::string path;
  std::string encoding;
  Selection selection;
  std::uint64_t limit = 0;
};

std::string time_text(Nanoseconds time) { return format_time(static_cast<double>(time)); }

// Without `whole`, there is no column of shares.
void print_lines(const char* title, const std::vector<Line>& lines, double whole,
                 std::uint64_t limit) {
  Table table = {{title, "Count", "Total", "Mean", "Longest"}};
  if (whole > 0) table.front().emplace_back("Share");
  for (const auto& [name, detail, totals, waiting, waited_for] : lines) {
    table.push_back({cell(name), std::to_string(totals.count), format_time(totals.time),
                     format_time(totals.mean()), time_text(totals.longest)});
    if (whole > 0) table.back().push_back(share_text(totals.time, whole));
  }
  print_section(std::move(table), limit);
}

void print_overview(const Summary& summary) {
  const auto tasks = [](const Totals& totals) {
    return fmt::format("{} in {}", totals.count, format_time(totals.time));
  };
  // op_statistic leaves communication out.
  const bool lists_tasks = std::ranges::any_of(
      summary.ranks, [](const RankSummary& own) { return !own.rank->tasks.empty(); });
  Table table = {
      {"Compute tasks", tasks(summary.compute)},
      {"Communication tasks",
       lists_tasks || summary.communication.count != 0 ? tasks(summary.communication) : "unknown"}};
  if (const auto& activity = summary.activity; activity && activity->span > 0) {
    const auto part = [&](Nanoseconds time) {
      return fmt::format(
          "{} ({})", time_text(time),
          share_text(static_cast<double>(time), static_cast<double>(activity->span)));
    };
    table.push_back({summary.ranks.size() > 1 ? "Device time, all ranks" : "Device time",
                     time_text(activity->span)});
    table.push_back({"  computing", part(activity->compute)});
    table.push_back({"  only communicating", part(activity->exposed_communication)});
    table.push_back({"  idle", part(activity->idle)});
  }
  if (summary.slowest_rank) {
    table.push_back({"Slowest rank", cell(summary.ranks[*summary.slowest_rank].rank->name)});
  }
  print_table(table);
}

std::string wait_text(const Waiting& waiting, double Waiting::* part) {
  return waiting.count == 0 ? "unknown" : format_time(waiting.*part);
}

void print_ranks(const Summary& summary) {
  Table table = {{"Rank", "Steps", "Tasks", "Compute", "Communication", "Idle", "Waits",
                  "Others wait for it"}};
  for (const RankSummary& own : summary.ranks) {
    const Rank& rank = *own.rank;
    table.push_back({(rank.rank ? fmt::format("{}: ", *rank.rank) : "") + cell(rank.name),
                     rank.step_count == 0 ? "-" : std::to_string(rank.step_count),
                     std::to_string(own.compute.count), format_time(own.compute.time),
                     format_time(own.communication.time),
                     rank.activity ? time_text(rank.activity->idle) : "unknown",
                     own.communication.count == 0 ? "-" : wait_text(own.waiting, &Waiting::wait),
                     own.waited_for > 0 ? format_time(own.waited_for) : "-"});
  }
  print_section(std::move(table), summary.ranks.size());
}

// Where not all fit, the outliers come before the earliest steps.
void print_steps(const std::vector<StepLine>& steps, std::uint64_t limit) {
  if (steps.empty()) return;
  std::vector<StepLine> shown = steps;
  std::ranges::stable_sort(shown, std::greater(), &StepLine::excess);
  shown.resize(std::min<std::uint64_t>(limit, shown.size()));
  std::ranges::sort(shown, {}, &StepLine::id);
  Table table = {{"Step", "Start", "Time", "Compute", "Only communicating", "Idle", "Outlier"}};
  for (const StepLine& step : shown) {
    table.push_back(
        {std::to_string(step.id), time_text(step.start), format_time(step.time()),
         format_time(step.compute), format_time(step.exposed_communication), format_time(step.idle),
         step.cause == nullptr ? "-"
                               : fmt::format("+{}, {}", format_time(step.excess), step.cause)});
  }
  const auto median = [&](auto part) {
    std::vector<double> times(steps.size());
    std::ranges::transform(steps, times.begin(), part);
    return format_time(median_of(std::move(times)));
  };
  if (steps.size() > 1) {
    table.push_back({"Median", "-", median(std::mem_fn(&StepLine::time)),
                     median(std::mem_fn(&StepLine::compute)),
                     median(std::mem_fn(&StepLine::exposed_communication)),
                     median(std::mem_fn(&StepLine::idle)), "-"});
  }
  print_section(std::move(table), UINT64_MAX);
  print_left_out(steps.size() - shown.size());
}

void print_collectives(const Summary& summary, std::uint64_t limit) {
  Table table = {{"Collective", "Count", "Total", "Mean", "Longest", "Share", "Waiting", "Transfer",
                  "Other", "Waits most for"}};
  for (const Line& line : summary.collectives) {
    const Totals& totals = line.totals;
    table.push_back({cell(line.name), std::to_string(totals.count), format_time(totals.time),
                     format_time(totals.mean()), time_text(totals.longest),
                     share_text(totals.time, summary.communication.time),
                     wait_text(line.waiting, &Waiting::wait),
                     wait_text(line.waiting, &Waiting::transfer),
                     line.waiting.count == 0
                         ? "-"
                         : format_time(totals.time - line.waiting.wait - line.waiting.transfer),
                     line.waited_for != nullptr ? cell(line.waited_for->name) : "-"});
  }
  print_section(std::move(table), limit);
}

void print(const Summary& summary, std::uint64_t limit) {
  print_overview(summary);
  if (!summary.findings.empty()) fmt::print("\nLook first at\n");
  for (std::size_t i = 0; i < summary.findings.size(); ++i) {
    fmt::print("{}. {}\n", i + 1, printable(summary.findings[i].message));
  }
  if (summary.ranks.size() > 1) print_ranks(summary);
  print_steps(summary.steps, limit);
  print_lines("Operator type", summary.op_types, summary.compute.time, limit);
  print_lines("Kernel", summary.kernels, summary.compute.time, limit);
  print_lines("Core type", summary.core_types, summary.compute.time, limit);
  print_collectives(summary, limit);
  print_lines("Host call", summary.host_calls, 0, limit);
}

Result<ExitStatus> run_summary(const SummaryArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const Profile profile,
                load(arguments.path, arguments.encoding, Detail::Names, arguments.selection));
  const Summary summary = summarise(profile);
  const Json notes = report(profile.notes);
  if (json) {
    Json object = summary_json(profile, summary, arguments.limit);
    object["files"] = profile.files;
    object.update(notes);
    print_json(object);
  } else {
    print(summary, arguments.limit != 0 ? arguments.limit : kDefaultRows);
  }
  return ExitStatus::Done;
}

}  // namespace

void add_summary(Command group) {
  const auto arguments = std::make_shared<SummaryArguments>();
  Command command =
      group.command("summary", "Show where the time went, and what to look at first",
                    "npukit profile summary prof\nnpukit profile summary prof --steps 3-");
  command
      .text("PATH", arguments->path, "A file, or a folder with profiles below it", Need::Required)
      .limit(arguments->limit, "Rows in each table (default: 10, or all with --json)");
  add_selection(command, arguments->selection);
  command.encoding(arguments->encoding);
  command.runs(with(arguments, run_summary));
}

}  // namespace npukit::cli::profiling
