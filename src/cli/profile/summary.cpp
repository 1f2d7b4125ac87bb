#include "profile/analysis/summary.h"

#include "cli/profile/commands.h"

namespace npukit::cli::profiling {
namespace {

using namespace profile;

constexpr std::uint64_t kDefaultRows = 10;

struct SummaryArguments {
  std::string path;
  std::uint64_t limit = 0;
};

double us(Nanoseconds time) { return in_microseconds(static_cast<double>(time)); }

Json to_json(const std::vector<Line>& lines, std::uint64_t limit, const char* name_key,
             const char* detail_key = nullptr) {
  Json list = Json::array();
  for (const Line& line : lines) {
    if (limit != 0 && list.size() == limit) break;
    Json& object = list.emplace_back();
    object[name_key] = line.name;
    if (detail_key != nullptr) object[detail_key] = line.detail;
    object["count"] = line.totals.count;
    object["total_us"] = in_microseconds(line.totals.time);
    object["mean_us"] = in_microseconds(line.totals.mean());
    object["max_us"] = us(line.totals.longest);
  }
  return list;
}

Json to_json(const std::optional<Activity>& activity) {
  if (!activity) return {};
  return {{"span_us", us(activity->span)},
          {"compute_us", us(activity->compute)},
          {"communication_us", us(activity->communication)},
          {"exposed_communication_us", us(activity->exposed_communication)},
          {"idle_us", us(activity->idle)}};
}

void add_totals(Json& object, const Totals& compute, const Totals& communication) {
  object["tasks"] = compute.count;
  object["total_task_time_us"] = in_microseconds(compute.time);
  object["communication_tasks"] = communication.count;
  object["communication_task_time_us"] = in_microseconds(communication.time);
}

Json to_json(const RankSummary& summary) {
  const Rank& rank = *summary.rank;
  Json object = {
      {"name", rank.name}, {"rank", or_null(rank.rank)}, {"device", or_null(rank.device)}};
  add_totals(object, summary.compute, summary.communication);
  object["timeline"] = to_json(rank.activity);
  Json& gaps = object["longest_gaps"] = Json::array();
  for (const Gap& gap : rank.activity.value_or(Activity()).longest_gaps) {
    gaps.push_back({{"offset_us", us(gap.offset)},
                    {"length_us", us(gap.length)},
                    {"before", rank.tasks[gap.next_group].name}});
  }
  return object;
}

Json to_json(const Summary& summary, std::uint64_t limit) {
  Json object;
  add_totals(object, summary.compute, summary.communication);
  object["timeline"] = to_json(summary.activity);
  Json& findings = object["findings"] = Json::array();
  for (const Finding& finding : summary.findings) {
    findings.push_back({{"kind", finding.kind},
                        {"time_us", in_microseconds(finding.time)},
                        {"message", finding.message}});
  }
  object["op_types"] = to_json(summary.op_types, limit, "op_type");
  object["kernels"] = to_json(summary.kernels, limit, "name", "op_type");
  object["core_types"] = to_json(summary.core_types, limit, "core_type");
  object["collectives"] = to_json(summary.collectives, limit, "name");
  object["host_calls"] = to_json(summary.host_calls, limit, "name", "level");
  Json& ranks = object["ranks"] = Json::array();
  for (const RankSummary& rank : summary.ranks) ranks.push_back(to_json(rank));
  object["slowest_rank"] =
      summary.slowest_rank ? to_json(summary.ranks[*summary.slowest_rank]) : Json();
  return object;
}

std::string time_text(Nanoseconds time) { return format_time(static_cast<double>(time)); }

// Without `whole`, there is no column of shares.
void print_lines(const char* title, const std::vector<Line>& lines, double whole,
                 std::uint64_t limit) {
  Table table = {{title, "Count", "Total", "Mean", "Longest"}};
  if (whole > 0) table.front().emplace_back("Share");
  for (const auto& [name, detail, totals] : lines) {
    table.push_back({cell(name), std::to_string(totals.count), format_time(totals.time),
                     format_time(totals.mean()), time_text(totals.longest)});
    if (whole > 0) table.back().push_back(fmt::format("{:.1f}%", 100 * totals.time / whole));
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
  Table table = {{"Compute tasks", tasks(summary.compute)},
                 {"Communication tasks", lists_tasks ? tasks(summary.communication) : "unknown"}};
  if (const auto& activity = summary.activity; activity && activity->span > 0) {
    const auto part = [&](Nanoseconds time) {
      return fmt::format("{} ({:.1f}%)", time_text(time), 100 * us(time) / us(activity->span));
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

void print_ranks(const Summary& summary) {
  Table table = {{"Rank", "Tasks", "Compute", "Communication", "Idle"}};
  for (const auto& [rank, compute, communication] : summary.ranks) {
    table.push_back({(rank->rank ? fmt::format("{}: ", *rank->rank) : "") + cell(rank->name),
                     std::to_string(compute.count), format_time(compute.time),
                     format_time(communication.time),
                     rank->activity ? time_text(rank->activity->idle) : "unknown"});
  }
  print_section(std::move(table), summary.ranks.size());
}

void print(const Summary& summary, std::uint64_t limit) {
  print_overview(summary);
  if (!summary.findings.empty()) fmt::print("\nLook first at\n");
  for (std::size_t i = 0; i < summary.findings.size(); ++i) {
    fmt::print("{}. {}\n", i + 1, printable(summary.findings[i].message));
  }
  if (summary.ranks.size() > 1) print_ranks(summary);
  print_lines("Operator type", summary.op_types, summary.compute.time, limit);
  print_lines("Kernel", summary.kernels, summary.compute.time, limit);
  print_lines("Core type", summary.core_types, summary.compute.time, limit);
  print_lines("Collective", summary.collectives, summary.communication.time, limit);
  print_lines("Host call", summary.host_calls, 0, limit);
}

Result<ExitStatus> run_summary(const SummaryArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const Profile profile, load(arguments.path, Shapes::Skip));
  const Summary summary = summarise(profile);
  const Json notes = report(profile.notes);
  if (json) {
    Json object = to_json(summary, arguments.limit);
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
  group
      .command("summary", "Show where the time went, and what to look at first",
               "npukit profile summary prof")
      .text("PATH", arguments->path, "A file, or a folder with profiles below it", Need::Required)
      .limit(arguments->limit, "Rows in each table (default: 10, or all with --json)")
      .runs(with(arguments, run_summary));
}

}  // namespace npukit::cli::profiling
