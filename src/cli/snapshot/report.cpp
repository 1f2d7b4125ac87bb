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
      arguments.output.empty() ? arguments.source.path + ".html" : arguments.output;
  NPUKIT_TRY(check_output(arguments.source, path, arguments.force));
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  NPUKIT_ASSIGN(const auto output, OutputFile::create(path, arguments.force));
  write_report(*output, {opened->file, opened->histories, opened->own, when_slow("Writing")},
               std::filesystem::path(arguments.source.path).filename().string(),
               arguments.capacity);
  NPUKIT_TRY(output->commit());
  print_written(path, "html", json);
  return ExitStatus::Done;
}

}  // namespace

void add_report(Command group) {
  const auto arguments = std::make_shared<ReportArguments>();
  Command command = reading(group, "report", "Write one HTML page that works offline",
                            "job.pickle -o job.html", arguments->source);
  command.text("--output,-o", arguments->output, "The file to write (default: FILE.html)");
  add_capacity_option(command, arguments->capacity);
  add_own_option(command, arguments->source);
  command.flag("--force", arguments->force, "Replace an existing file")
      .runs(with(arguments, run_report));
}

}  // namespace npukit::cli::snapshots
