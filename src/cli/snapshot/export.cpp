#include "cli/snapshot/commands.h"
#include "snapshot/write/formats.h"

namespace npukit::cli::snapshots {
namespace {

struct Format {
  std::string_view name;
  std::string_view suffix;
};

// A name's first suffix is its default, and a suffix's first name is what it implies.
constexpr std::array kFormats = {Format{"sqlite", ".db"},
                                 Format{"sqlite", ".sqlite"},
                                 Format{"sqlite", ".sqlite3"},
                                 Format{"csv", ".csv"},
                                 Format{"blocks-csv", ".blocks.csv"},
                                 Format{"perfetto", ".trace.json"},
                                 Format{"perfetto", ".json"},
                                 Format{"folded", ".folded"}};
constexpr std::string_view kFormatNames = "sqlite, csv, blocks-csv, perfetto or folded";

struct ExportArguments {
  Source source{.with_host = false};
  std::optional<Format> format;
  std::string output;
  Moment moment;
  bool inline_stacks = false;
  bool force = false;
};

Result<Format> format_of(const ExportArguments& arguments) {
  if (arguments.format || arguments.output.empty()) return arguments.format.value_or(kFormats[0]);
  std::optional<Format> best;
  for (const Format& format : kFormats) {
    if (arguments.output.ends_with(format.suffix) &&
        (!best || format.suffix.size() > best->suffix.size()))
      best = format;
  }
  if (best) return *best;
  return fail(ErrorCode::InvalidArgument,
              "the name {} does not tell the format: pass --format with {}", arguments.output,
              kFormatNames);
}

Status write(OutputFile& output, std::string_view format, const Opened& opened,
             const ExportArguments& arguments) {
  const Subject subject{opened.file, opened.histories, opened.own, showing("Writing")};
  if (format == "sqlite") return write_sqlite(output, subject, arguments.inline_stacks);
  if (format == "csv") write_events_csv(output, subject, arguments.inline_stacks);
  if (format == "blocks-csv") write_blocks_csv(output, subject, arguments.inline_stacks);
  if (format == "perfetto") write_perfetto(output, subject);
  if (format != "folded") return {};
  for (const History& history : opened.histories) {
    NPUKIT_ASSIGN(const EventIndex position, arguments.moment.position_in(history));
    const std::string root =
        opened.histories.size() > 1 ? fmt::format("device {}", history.device->device) : "";
    write_folded(output, state_at(history, position), opened.own, root);
  }
  return {};
}

Result<ExitStatus> run_export(const ExportArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const Format format, format_of(arguments));
  const std::string path = arguments.output.empty()
                               ? arguments.source.name() + std::string(format.suffix)
                               : arguments.output;
  const auto fill = [&](const Opened& opened, OutputFile& output) {
    return write(output, format.name, opened, arguments);
  };
  NPUKIT_TRY(convert(arguments.source, {path, format.name, arguments.force}, json, fill));
  return ExitStatus::Done;
}

}  // namespace

void add_export(Command group) {
  const auto arguments = std::make_shared<ExportArguments>();
  const auto parse_format = [arguments](const std::string& text) -> Status {
    const auto found = std::ranges::find(kFormats, text, &Format::name);
    if (found == kFormats.end())
      return fail(ErrorCode::InvalidArgument, "'{}' is not {}", text, kFormatNames);
    arguments->format = *found;
    return {};
  };
  Command command = reading(group, "export", "Write SQLite, CSV, a Perfetto trace or folded stacks",
                            "job.pickle -o job.db", arguments->source);
  command.output(arguments->output, "FILE with the format's suffix added")
      .parsed("--format NAME", parse_format,
              fmt::format("{} (default: by the output's suffix; sqlite without -o)", kFormatNames))
      .offers("sqlite csv blocks-csv perfetto folded");
  add_moment_option(command, arguments->moment, "The moment of the folded stacks");
  add_own_option(command, arguments->source);
  command
      .flag("--inline-stacks", arguments->inline_stacks,
            "Repeat the whole call stack in every row, however large that gets")
      .force(arguments->force)
      .rule([arguments] { return format_of(*arguments).map([](const Format&) {}); })
      .runs(with(arguments, run_export));
}

}  // namespace npukit::cli::snapshots
