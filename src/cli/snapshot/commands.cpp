#include "cli/snapshot/commands.h"

#include <filesystem>

#include "base/text.h"
#include "cli/parts.h"
#include "snapshot/write/output_file.h"

namespace npukit::cli {

void declare_snapshot(Command program) {
  using namespace snapshots;
  const Command group = program.group("snapshot", "Explain a PyTorch memory snapshot");
  for (const auto add : {add_summary, add_top, add_oom, add_leaks, add_diff, add_check, add_export,
                         add_split, add_report})
    add(group);
}

namespace snapshots {

Command reading(Command group, const std::string& name, const std::string& help,
                const std::string& example, Source& source) {
  const auto parse_device = [&source](const std::string& text) -> Status {
    source.device = parse_integer<int>(text);
    if (source.device.value_or(-1) >= 0) return {};
    return fail(ErrorCode::InvalidArgument, "'{}' is not a device number", text);
  };
  return group.command(name, help, fmt::format("npukit snapshot {} {}", name, example))
      .text("FILE", source.path, "A snapshot: pickle or JSON, plain or gzipped", Need::Required)
      .parsed("--device,-d", "N", parse_device, "Only this device (default: all)");
}

void add_own_option(Command& command, Source& source) {
  command.text(
      "--own", source.own_path,
      "Part of the path of your own code (default: any Python outside installed packages)");
}

void add_moment_option(Command& command, Moment& moment, const std::string& purpose) {
  const auto parse = [&moment](const std::string& text) -> Status {
    NPUKIT_ASSIGN(moment, Moment::parse(text));
    return {};
  };
  command.parsed(
      "--at", "WHEN", parse,
      purpose + ": end (default), start, peak, peak-reserved, oom, or just after event N");
}

void add_grouping_option(Command& command, Grouping& grouping, const std::string& by_default) {
  grouping = *parse_grouping(by_default);
  const auto parse = [&grouping](const std::string& text) -> Status {
    NPUKIT_ASSIGN(grouping, parse_grouping(text));
    return {};
  };
  command.parsed("--by", "WHAT", parse,
                 fmt::format("frame (your own), stack, stream or pool (default: {})", by_default));
}

void add_capacity_option(Command& command, std::optional<std::int64_t>& capacity) {
  const auto parse = [&capacity](const std::string& text) -> Status {
    NPUKIT_ASSIGN(const std::uint64_t bytes, parse_size(text));
    capacity = static_cast<std::int64_t>(bytes);
    return {};
  };
  command.parsed("--capacity", "SIZE", parse,
                 "The device's memory, to tell how much was used outside the allocator");
}

Opened::Opened(Snapshot loaded, const Source& source)
    : file(std::move(loaded)), own(file.tables.stacks, source.own_path) {
  const OnProgress progress = when_slow("Replaying");
  for (const DeviceSnapshot& device : file.devices) {
    if (source.device.value_or(device.device) == device.device)
      histories.emplace_back(file, device);
    progress(histories.size(), file.devices.size());
  }
}

Result<std::unique_ptr<Opened>> open(const Source& source) {
  NPUKIT_ASSIGN(Snapshot file, load(source.path, when_slow("Reading")));
  if (source.device && file.find_device(*source.device) == nullptr) {
    std::string present;
    for (const DeviceSnapshot& device : file.devices)
      present += fmt::format("{}{}", present.empty() ? "" : ", ", device.device);
    return fail(ErrorCode::NotFound, "{} has nothing for device {} (it has: {})", source.path,
                *source.device, present.empty() ? "none" : present);
  }
  return std::make_unique<Opened>(std::move(file), source);
}

OnProgress when_slow(std::string label) {
  const auto due = std::chrono::steady_clock::now() + std::chrono::milliseconds(150);
  return [label = std::move(label), due, bar = std::shared_ptr<Progress>()](
             std::size_t done, std::size_t total) mutable {
    if (!bar && std::chrono::steady_clock::now() >= due)
      bar = std::make_shared<Progress>(label, 100);
    if (bar) bar->update(100 * done / std::max<std::size_t>(total, 1));
  };
}

Status check_output(const Source& source, const std::string& output, bool replace) {
  std::error_code missing;
  if (std::filesystem::equivalent(source.path, output, missing)) {
    return fail(ErrorCode::InvalidArgument, "{} is the snapshot itself: choose another output",
                output);
  }
  return OutputFile::check_target(output, replace);
}

void print_devices(const Json& devices, bool json, const std::function<void(const Json&)>& print) {
  if (json) return print_json({{"devices", devices}});
  if (devices.empty()) {
    fmt::print(
        "The snapshot has no segments and no events. To record history, call\n"
        "torch_npu.npu.memory._record_memory_history() (or torch.cuda's) before the work "
        "starts.\n");
  }
  for (const Json& device : devices) {
    if (&device != &devices.front()) fmt::print("\n");
    print(device);
    for (const Json& note : device.value("notes", Json::array()))
      fmt::print("Note: {}\n", shown(note));
  }
}

void print_written(const std::string& path, std::string_view format, bool json) {
  const std::uint64_t bytes = std::filesystem::file_size(path);
  if (json) return print_json({{"path", path}, {"format", format}, {"bytes", bytes}});
  fmt::print("Wrote {} ({})\n", path, format_size(bytes));
}

void print_frames(const Json& frames) {
  std::vector<Frame> stack;
  for (const Json& frame : frames) stack.push_back(Frame::from_dict(frame));
  const bool has_python = std::ranges::any_of(stack, is_python);
  for (const Frame& frame : stack) {
    if (is_python(frame) || !has_python) fmt::print("      {}\n", shown(frame.text()));
  }
}

std::string shown(const Json& text) {
  // Backslashes stay as they are, for Windows paths.
  std::string safe;
  for (std::string_view rest = text.get_ref<const std::string&>();; safe += '\\') {
    const std::size_t slash = rest.find('\\');
    safe += printable(rest.substr(0, slash));
    if (slash == std::string_view::npos) return safe;
    rest.remove_prefix(slash + 1);
  }
}

std::string bytes_at(const Json& object, const char* key) {
  return object[key].is_null() ? "unknown" : format_bytes(object[key].get<std::int64_t>());
}

}  // namespace snapshots
}  // namespace npukit::cli
