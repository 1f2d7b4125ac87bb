#include <map>

#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

struct StepsArguments {
  Source source;
  std::uint64_t limit = 0;
};

constexpr std::uint64_t kSpansShownAsText = 20;

std::string growth_in(const Json& span) {
  const auto bytes =
      span["end_bytes"].get<std::int64_t>() - span["start_bytes"].get<std::int64_t>();
  return (bytes > 0 ? "+" : "") + format_bytes(bytes);
}

void print_step_table(const Json& device) {
  const Json& steps = device["steps"];
  if (steps.empty())
    return fmt::print("{}: no annotation or stack shows its steps\n", title_of(device));
  fmt::print("{}: {}, from the {}\n", title_of(device), counted(device["step_count"], "step"),
             shown(device["steps_from"]));
  Table rows = {
      {"  Step", "First event", "Events", "Allocated at start", "Peak", "At end", "Change"}};
  for (const Json& step : steps) {
    rows.push_back({"  " + step["number"].dump(), step["first_event"].dump(), step["events"].dump(),
                    bytes_at(step, "start_bytes"), bytes_at(step, "peak_bytes"),
                    bytes_at(step, "end_bytes"), growth_in(step)});
  }
  print_table(rows);
  print_left_out(device["step_count"].get<std::size_t>() - steps.size());
}

// One row for each name, with the occurrence that has the highest peak.
void print_annotation_table(const Json& annotations, std::uint64_t limit) {
  if (annotations.empty()) return;
  struct Group {
    const Json* highest;
    std::size_t count = 0;
  };
  std::map<std::string, Group> by_name;
  std::vector<const Group*> groups;
  for (const Json& span : annotations) {
    const auto [entry, added] = by_name.try_emplace(span["name"].get<std::string>(), Group{&span});
    Group& group = entry->second;
    if (added) groups.push_back(&group);
    if (span["peak_bytes"] > (*group.highest)["peak_bytes"]) group.highest = &span;
    ++group.count;
  }
  Table rows = {{"  Times", "Highest peak", "Change", "Annotation"}};
  for (const Group* group : first_of(groups, limit)) {
    const Json& span = *group->highest;
    rows.push_back({fmt::format("  {}", group->count), bytes_at(span, "peak_bytes"),
                    growth_in(span), shown(span["name"])});
  }
  fmt::print("\n");
  print_table(rows);
  print_left_out(groups.size() + 1 - rows.size());
}

void keep_first(Json& list, std::uint64_t limit) {
  if (list.size() > limit) list.get_ref<Json::array_t&>().resize(limit);
}

Result<ExitStatus> run_steps(const StepsArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  const std::uint64_t limit = arguments.limit > 0 ? arguments.limit
                              : json              ? UINT64_MAX
                                                  : kSpansShownAsText;
  Json devices = Json::array();
  for (const History& history : opened->histories) {
    Json device = steps_json(history);
    keep_first(device["steps"], limit);
    if (json) keep_first(device["annotations"], limit);
    devices.push_back(std::move(device));
  }
  print_devices(devices, json, [&](const Json& device) {
    print_step_table(device);
    print_annotation_table(device["annotations"], limit);
  });
  return ExitStatus::Done;
}

}  // namespace

void add_steps(Command group) {
  const auto arguments = std::make_shared<StepsArguments>();
  reading(group, "steps", "List the steps and annotations, with the memory in each", "job.pickle",
          arguments->source)
      .limit(arguments->limit, "Show the first N of each (default: 20, or all with --json)")
      .runs(with(arguments, run_steps));
}

}  // namespace npukit::cli::snapshots
