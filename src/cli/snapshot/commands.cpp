#include "cli/snapshot/commands.h"

#include "base/cpu_set.h"
#include "cli/parts.h"

namespace npukit::cli {

void declare_snapshot(Command program) {
  using namespace snapshots;
  const Command group =
      program.command("snapshot", "Explain a PyTorch memory snapshot",
                      "npukit snapshot summary job.pickle\nnpukit snapshot oom job.pickle");
  for (const auto add : {add_summary, add_top, add_steps, add_oom, add_leaks, add_diff, add_check,
                         add_export, add_split, add_report})
    add(group);
}

namespace snapshots {

Command reading(Command group, const std::string& name, const std::string& help,
                const std::string& example, Source& source, std::string_view placeholder) {
  const auto read_devices = [&source](const std::string& text) -> Status {
    source.devices.clear();
    if (text == "all") return {};
    if (text == "host" && source.with_host) source.devices = {kHost};
    if (text != "host") source.devices = parse_cpu_list(text).value_or(CpuSet{});
    if (!source.devices.empty()) return {};
    return fail(ErrorCode::InvalidArgument, "'{}' is not a list of devices such as 0, 0,2 or 0-3",
                text);
  };
  return group.command(name, help, fmt::format("npukit snapshot {} {}", name, example))
      .text(placeholder, source.path,
            "A snapshot: pickle or JSON, plain or gzipped; - for standard input", Need::Required)
      .devices(read_devices,
               source.with_host
                   ? "Only these, such as 0,2-3, or host for pinned host memory (default: all)"
                   : "Only these, such as 0,2-3 (default: all)")
      .encoding(source.encoding)
      .size("--max-unpacked", source.max_unpacked,
            "The most that a gzipped snapshot may unpack to (default: 4G)");
}

void add_own_option(Command& command, Source& source) {
  command.text(
      "--own TEXT", source.own_path,
      "Part of the path of your own code (default: any Python outside installed packages)");
}

void add_moment_option(Command& command, Moment& moment, const std::string& purpose) {
  command
      .parsed("--at WHEN", into(moment, Moment::parse),
              purpose +
                  ": end (default), start, peak, peak-reserved, oom, just after event N, step:N or "
                  "annotation:NAME; add :start or :peak to the last two")
      .offers("end start peak peak-reserved oom step:last");
}

void add_grouping_option(Command& command, Grouping& grouping, const std::string& by_default) {
  grouping = *parse_grouping(by_default);
  command
      .parsed("--by NAME", into(grouping, parse_grouping),
              fmt::format("frame (your own), stack, category, stream or pool (default: {})",
                          by_default))
      .offers("frame stack category stream pool");
}

void add_capacity_option(Command& command, std::optional<std::int64_t>& capacity) {
  command.parsed("--capacity SIZE", into(capacity, parse_size),
                 "The device's memory, to tell how much was used outside the allocator");
}

}  // namespace snapshots
}  // namespace npukit::cli
