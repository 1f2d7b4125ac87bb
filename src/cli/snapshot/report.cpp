#include <filesystem>

#include "cli/snapshot/commands.h"
#include "snapshot/write/formats.h"

namespace npukit::cli::snapshots {
namespace {

struct ReportArguments {
  Source source;
  std::string output;
  std::optional<std::int64_t> capacity;
  bool force = false;
};

Result<ExitStatus> run_report(const ReportArguments& arguments, bool json) {
  const std::string path =
      arguments.output.empty() ? arguments.source.name() + ".html" : arguments.output;
  const auto write = [&](const Opened& opened, OutputFile& output) {
    write_report(output, {opened.file, opened.histories, opened.own, showing("Writing")},
                 std::filesystem::path(arguments.source.name()).filename().string(),
                 arguments.capacity);
    return Status{};
  };
  NPUKIT_TRY(convert(arguments.source, {path, "html", arguments.force}, json, write));
  return ExitStatus::Done;
}

}  // namespace

void add_report(Command group) {
  const auto arguments = std::make_shared<ReportArguments>();
  Command command = reading(group, "report", "Write one HTML page that works offline",
                            "job.pickle -o job.html", arguments->source);
  command.output(arguments->output, "FILE.html");
  add_capacity_option(command, arguments->capacity);
  add_own_option(command, arguments->source);
  command.force(arguments->force).runs(with(arguments, run_report));
}

}  // namespace npukit::cli::snapshots
