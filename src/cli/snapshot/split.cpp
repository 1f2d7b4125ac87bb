#include "snapshot/write/split.h"
#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

struct SplitArguments {
  Source source{.with_host = false};
  std::string folder;
  SplitOptions how;
};

Result<ExitStatus> run_split(const SplitArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  const std::string folder =
      arguments.folder.empty() ? arguments.source.name() + ".slices" : arguments.folder;
  const std::vector<Slice> slices = plan_slices(opened->histories, folder, arguments.how);
  if (slices.empty())
    return fail(ErrorCode::InvalidArgument, "{} has no events to split", arguments.source.name());
  for (const Slice& slice : slices)
    NPUKIT_TRY(check_output(arguments.source, slice.path, arguments.how.replace));
  NPUKIT_TRY(write_slices(slices, arguments.how, showing("Writing")));
  std::vector<std::string> warnings;
  if (const auto others = other_slices(slices); !others.empty()) {
    warnings.push_back(fmt::format("{} still has {} of another split, such as {}", folder,
                                   counted(others.size(), "slice"), others[0].filename().string()));
  }
  print_warnings(warnings);
  Json list = Json::array();
  for (const Slice& slice : slices) {
    list.push_back({{"path", slice.path.string()},
                    {"device", slice.history->device->device},
                    {"first_event", slice.first},
                    {"last_event", slice.end - 1}});
    if (!json) fmt::print("{}\n", slice.path.string());
  }
  if (json) print_json({{"slices", list}, {"warnings", warnings}});
  return ExitStatus::Done;
}

}  // namespace

void add_split(Command group) {
  const auto arguments = std::make_shared<SplitArguments>();
  const auto parse_format = [arguments](const std::string& text) -> Status {
    if (text != "pkl" && text != "json")
      return fail(ErrorCode::InvalidArgument, "'{}' is not pkl or json", text);
    arguments->how.encoding = text == "json" ? Encoding::Json : Encoding::Pickle;
    return {};
  };
  reading(group, "split", "Cut the trace into snapshots that PyTorch's tools can open",
          "job.pickle --slices 8 -o slices", arguments->source)
      .text("-o,--output DIR", arguments->folder, "The folder to write to (default: FILE.slices)")
      .count("-s,--slices", arguments->how.slices, "At least this many slices (default: 4)")
      .count("-m,--max-entries", arguments->how.max_entries,
             "At most this many events in each (default: 15000)")
      .parsed("--format NAME", parse_format, "pkl (default) or json")
      .offers("pkl json")
      .force(arguments->how.replace)
      .runs(with(arguments, run_split));
}

}  // namespace npukit::cli::snapshots
