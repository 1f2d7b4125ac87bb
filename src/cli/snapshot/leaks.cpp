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
  fmt::print("Device {}: {} growing over {}\n", device["device"].dump(),
             count == 0   ? "no stack keeps"
             : count == 1 ? "1 stack keeps"
                          : fmt::format("{} stacks keep", count),
             counted(device["events"], "event"));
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
  for (const History& history : opened->histories) {
    std::vector<Leak> leaks = find_leaks(history);
    std::erase_if(leaks, [&](const Leak& leak) {
      return std::cmp_less(leak.growth_bytes, arguments.min_growth);
    });
    devices.push_back({{"device", history.device->device},
                       {"events", history.end()},
                       {"leak_count", leaks.size()},
                       {"leaks", json_list(first_of(leaks, arguments.limit), opened->own)},
                       {"notes", notes_on(history)}});
  }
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
