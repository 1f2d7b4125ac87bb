#include "base/text.h"
#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

struct DiffArguments {
  Source before;
  std::string after_path;
  Moment moment;
  Grouping grouping{};
  std::uint64_t limit = 10;
};

std::string signed_bytes(const Json& object, const char* key) {
  return (object[key] > 0 ? "+" : "") + bytes_at(object, key);
}

// Enough of a stack to tell it from others with the same own frame.
void print_innermost(std::string_view callstack) {
  constexpr std::size_t kLines = 5;
  std::vector<std::string_view> lines = split(callstack, '\n');
  std::erase_if(lines, [](std::string_view line) { return line.find(".py:") == line.npos; });
  for (std::size_t i = 1; i <= std::min(lines.size(), kLines); ++i) {
    fmt::print("{:39}{}\n", "", shown(lines[lines.size() - i]));
  }
}

void print_diff(const Json& device, Grouping grouping) {
  fmt::print("{}: reserved {}, allocated {}\n", title_of(device),
             signed_bytes(device, "reserved_delta_bytes"),
             signed_bytes(device, "allocated_delta_bytes"));
  if (device["changes"].empty()) return fmt::print("No holder changed.\n");
  constexpr std::string_view kRow = "{:>11}  {:>10}  {:>10}  {}\n";
  fmt::print(kRow, "Change", "Before", "After", "Holder");
  for (const Json& change : device["changes"]) {
    fmt::print(kRow, signed_bytes(change, "delta_bytes"), bytes_at(change, "before_bytes"),
               bytes_at(change, "after_bytes"), shown(change["label"]));
    if (grouping == Grouping::Stack) print_innermost(change["callstack"].get<std::string>());
  }
  print_left_out(device["change_count"].get<std::size_t>() - device["changes"].size());
}

// A device that only the other file has is empty in this one.
Result<DeviceSnapshot> state_of(const Opened& opened, int device, const Moment& moment) {
  for (const History& history : opened.histories) {
    if (history.device->device != device) continue;
    NPUKIT_ASSIGN(const EventIndex position, moment.position_in(history));
    return state_at(history, position);
  }
  return DeviceSnapshot{.device = device};
}

Json to_json(const Change& change) {
  return {{"label", change.label},
          {"delta_bytes", change.after_bytes - change.before_bytes},
          {"before_bytes", change.before_bytes},
          {"after_bytes", change.after_bytes},
          {"before_blocks", change.before_blocks},
          {"after_blocks", change.after_blocks},
          {"callstack", change.callstack}};
}

Result<ExitStatus> run_diff(const DiffArguments& arguments, bool json) {
  Source source = arguments.before;
  const std::set<int> wanted = std::exchange(source.devices, {});
  NPUKIT_ASSIGN(const auto before, open(source));
  source.path = arguments.after_path;
  NPUKIT_ASSIGN(const auto after, open(source));
  std::set<int> numbers;
  for (const Opened* opened : {before.get(), after.get()}) {
    for (const History& history : opened->histories) numbers.insert(history.device->device);
  }
  for (const int number : wanted) {
    if (!numbers.contains(number))
      return fail(ErrorCode::NotFound, "neither file has anything for {}", name_of_device(number));
  }
  if (!wanted.empty()) numbers = wanted;
  Json devices = Json::array();
  for (const int number : numbers) {
    const auto was = state_of(*before, number, arguments.moment);
    const auto is = state_of(*after, number, arguments.moment);
    // The host's trace has events and steps of its own, and seldom the moment that a device has.
    if (number == kHost && numbers.size() > 1 && !(was && is)) continue;
    NPUKIT_TRY(was);
    NPUKIT_TRY(is);
    const DeviceSnapshot& old_state = *was;
    const DeviceSnapshot& new_state = *is;
    const std::vector<Change> all =
        changes(old_state, before->own, new_state, after->own, arguments.grouping);
    Json list = Json::array();
    for (const Change& change : first_of(all, arguments.limit)) list.push_back(to_json(change));
    devices.push_back(
        {{"device", number},
         {"reserved_delta_bytes", new_state.total_reserved - old_state.total_reserved},
         {"allocated_delta_bytes", new_state.total_allocated - old_state.total_allocated},
         {"change_count", all.size()},
         {"changes", std::move(list)}});
  }
  print_devices(devices, json, [&](const Json& device) { print_diff(device, arguments.grouping); });
  return ExitStatus::Done;
}

}  // namespace

void add_diff(Command group) {
  const auto arguments = std::make_shared<DiffArguments>();
  Command command = reading(group, "diff", "Show what grew and shrank between two snapshots",
                            "step10.pickle step500.pickle", arguments->before, "BEFORE");
  command.text("AFTER", arguments->after_path, "The snapshot to compare it with", Need::Required);
  add_moment_option(command, arguments->moment, "The moment in each file");
  add_grouping_option(command, arguments->grouping, "stack");
  add_own_option(command, arguments->before);
  command.limit(arguments->limit, "Show the N largest changes (default: 10)")
      .runs(with(arguments, run_diff));
}

}  // namespace npukit::cli::snapshots
