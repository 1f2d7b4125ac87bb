#include <filesystem>

#include "cli/snapshot/commands.h"
#include "cli/terminal.h"
#include "snapshot/write/formats.h"

namespace npukit::cli::snapshots {
namespace {

namespace fs = std::filesystem;

struct SplitArguments {
  Source source;
  std::string folder;
  std::uint64_t slices = 4;
  std::uint64_t max_entries = 15'000;
  Encoding encoding = Encoding::Pickle;
  bool force = false;
};

struct Slice {
  const History* history;
  EventIndex first;
  EventIndex end;
  fs::path path;
};

std::vector<Slice> plan(const Opened& opened, const SplitArguments& arguments) {
  const fs::path top =
      arguments.folder.empty() ? arguments.source.name() + ".slices" : arguments.folder;
  std::vector<Slice> slices;
  for (const History& history : opened.histories) {
    const auto events = static_cast<std::uint64_t>(history.end());
    if (events == 0) continue;
    const fs::path folder =
        opened.histories.size() > 1 ? top / fmt::format("device_{}", history.device->device) : top;
    const std::uint64_t count =
        std::min(events, std::max(arguments.slices, (events - 1) / arguments.max_entries + 1));
    for (std::uint64_t n = 0; n < count; ++n) {
      const auto first = static_cast<EventIndex>(events * n / count);
      const auto end = static_cast<EventIndex>(events * (n + 1) / count);
      slices.push_back(
          {&history, first, end,
           folder / fmt::format("slice_{}_entry_{}_{}.{}", n, first, end - 1,
                                arguments.encoding == Encoding::Json ? "json" : "pkl")});
    }
  }
  return slices;
}

// No slice gets its name until all are written.
Status write(const std::vector<Slice>& slices, const SplitArguments& arguments) {
  Progress progress("Writing");
  std::vector<std::unique_ptr<OutputFile>> outputs;
  std::optional<Replay> replay;
  for (auto slice = slices.rbegin(); slice != slices.rend(); ++slice) {
    std::error_code error;
    fs::create_directories(slice->path.parent_path(), error);
    if (error) return fail_errno(error.value(), "create " + slice->path.parent_path().string());
    if (slice->end == slice->history->end()) replay.emplace(*slice->history);
    replay->rewind(slice->end);
    NPUKIT_ASSIGN(auto output, OutputFile::create(slice->path, arguments.force));
    write_slice(*output, arguments.encoding, *slice->history, replay->state(), slice->first,
                slice->end);
    NPUKIT_TRY(output->finish());
    outputs.push_back(std::move(output));
    progress.update(outputs.size(), slices.size());
  }
  for (const auto& output : outputs) NPUKIT_TRY(output->commit());
  return {};
}

Result<ExitStatus> run_split(const SplitArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  const std::vector<Slice> slices = plan(*opened, arguments);
  if (slices.empty())
    return fail(ErrorCode::InvalidArgument, "{} has no events to split", arguments.source.name());
  for (const Slice& slice : slices)
    NPUKIT_TRY(check_output(arguments.source, slice.path, arguments.force));
  NPUKIT_TRY(write(slices, arguments));
  Json list = Json::array();
  for (const Slice& slice : slices) {
    list.push_back({{"path", slice.path.string()},
                    {"device", slice.history->device->device},
                    {"first_event", slice.first},
                    {"last_event", slice.end - 1}});
    if (!json) fmt::print("{}\n", slice.path.string());
  }
  if (json) print_json({{"slices", list}});
  return ExitStatus::Done;
}

}  // namespace

void add_split(Command group) {
  const auto arguments = std::make_shared<SplitArguments>();
  const auto parse_format = [arguments](const std::string& text) -> Status {
    if (text != "pkl" && text != "json")
      return fail(ErrorCode::InvalidArgument, "'{}' is not pkl or json", text);
    arguments->encoding = text == "json" ? Encoding::Json : Encoding::Pickle;
    return {};
  };
  reading(group, "split", "Cut the trace into snapshots that PyTorch's tools can open",
          "job.pickle --slices 8 -o slices", arguments->source)
      .text("-o,--output DIR", arguments->folder, "The folder to write to (default: FILE.slices)")
      .count("-s,--slices", arguments->slices, "At least this many slices (default: 4)")
      .count("-m,--max-entries", arguments->max_entries,
             "At most this many events in each (default: 15000)")
      .parsed("--format NAME", parse_format, "pkl (default) or json")
      .offers("pkl json")
      .force(arguments->force)
      .runs(with(arguments, run_split));
}

}  // namespace npukit::cli::snapshots
