#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

struct LeaksArguments {
  Source source;
  std::uint64_t min_growth = 0;
  std::uint64_t limit = 10;
};

void print_leaks(const Json& device) {
  const std::size_t count = device["leak_count"];
  if (device["verdict"] == "cannot_tell") {
    fmt::print("{}: cannot tell whether anything leaks\n  {}\n", title_of(device),
               shown(device["reason"]));
    return;
  }
  fmt::print("{}: {} growing over {} ({})\n", title_of(device),
             count == 0   ? "no stack keeps"
             : count == 1 ? "1 stack keeps"
                          : fmt::format("{} stacks keep", count),
             counted(device["steps"], "step"), counted(device["events"], "event"));
  for (const Json& leak : device["leaks"]) {
    fmt::print("\n  +{}  {}\n    {} rises, from event {} to {}\n", bytes_at(leak, "growth_bytes"),
               shown(leak["label"]), leak["rises"].dump(), leak["first_event"].dump(),
               leak["last_event"].dump());
    print_frames(leak["frames"]);
  }
  print_left_out(count - device["leaks"].size());
}

Result<ExitStatus> run_leaks(const LeaksArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  Json devices = Json::array();
  for (const History& history : opened->histories)
    devices.push_back(leaks_json(history, opened->own, arguments.min_growth, arguments.limit));
  print_devices(devices, json, print_leaks);
  return ExitStatus::Done;
}

}  // namespace

void add_leaks(Command group) {
  const auto arguments = std::make_shared<LeaksArguments>();
  Command command = reading(group, "leaks", "Find stacks whose live bytes keep growing",
                            "job.pickle --min-growth 1M", arguments->source);
  add_own_option(command, arguments->source);
  command.size("--min-growth", arguments->min_growth, "Leave out stacks that grew by less")
      .limit(arguments->limit, "Show the N largest (default: 10)")
      .runs(with(arguments, run_leaks));
}

}  // namespace npukit::cli::snapshots
