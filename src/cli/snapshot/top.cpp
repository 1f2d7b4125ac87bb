#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

struct TopArguments {
  Source source;
  Moment moment;
  Grouping grouping{};
  std::uint64_t limit = 10;
};

void print_top(const Json& device, Grouping grouping) {
  fmt::print("{}{}: {} active, {} reserved\n", title_of(device),
             device["event"].is_null() ? "" : ", after event " + device["event"].dump(),
             bytes_at(device, "active_bytes"), bytes_at(device, "reserved_bytes"));
  const double active = std::max(device["active_bytes"].get<double>(), 1.0);
  fmt::print("{:>10}  {:>6}  {:>7}  Holder\n", "Size", "Share", "Blocks");
  for (const Json& holder : device["holders"]) {
    fmt::print("{:>10}  {:5.1f}%  {:>7}  {}{}\n", bytes_at(holder, "bytes"),
               100 * holder["bytes"].get<double>() / active, holder["blocks"].dump(),
               shown(holder["label"]),
               holder.contains("reserved_bytes")
                   ? fmt::format(" ({} reserved)", bytes_at(holder, "reserved_bytes"))
                   : "");
    if (grouping == Grouping::Stack) print_frames(holder["frames"]);
  }
  print_left_out(device["holder_count"].get<std::size_t>() - device["holders"].size());
}

Result<ExitStatus> run_top(const TopArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  Json devices = Json::array();
  Status missing;
  for (const History& history : opened->histories) {
    const Result<EventIndex> position = arguments.moment.position_in(history);
    if (!position) {
      if (missing) missing = Failure(position.error());
      continue;
    }
    const DeviceSnapshot state = state_at(history, *position);
    const std::vector<Holder> all = holders(state, arguments.grouping, opened->own);
    const bool exact = *position == history.end() && history.end() > 1;
    devices.push_back(
        {{"device", state.device},
         {"event", *position == 0 ? Json() : Json(*position - 1)},
         {"reserved_bytes", state.total_reserved},
         {"allocated_bytes", state.total_allocated},
         {"active_bytes", state.total_activated},
         {"holder_count", all.size()},
         {"holders", json_list(first_of(all, arguments.limit), arguments.grouping, opened->own)},
         {"notes", exact ? Json::array() : Json(notes_on(history))}});
  }
  // A moment need only exist on one device: the others had no oom, or have shorter traces.
  if (devices.empty()) NPUKIT_TRY(missing);
  print_devices(devices, json, [&](const Json& device) { print_top(device, arguments.grouping); });
  return ExitStatus::Done;
}

}  // namespace

void add_top(Command group) {
  const auto arguments = std::make_shared<TopArguments>();
  Command command = reading(group, "top", "Show who holds the memory",
                            "job.pickle --at peak --by stack", arguments->source);
  add_moment_option(command, arguments->moment, "The moment");
  add_grouping_option(command, arguments->grouping, "frame");
  add_own_option(command, arguments->source);
  command.limit(arguments->limit, "Show the N largest (default: 10)")
      .runs(with(arguments, run_top));
}

}  // namespace npukit::cli::snapshots
