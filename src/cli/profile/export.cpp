#include "cli/profile/commands.h"
#include "npukit/profile.h"
#include "profile/record/exporter.h"

namespace npukit::cli::profiling {
namespace {

struct ExportArguments {
  std::string folder;
  std::chrono::milliseconds timeout = profile::kDefaultExportTimeout;
};

Result<ExitStatus> run_export(const ExportArguments& arguments, bool json) {
  NPUKIT_TRY(while_showing("Exporting", [&] {
    return profile::export_until_signal(arguments.folder, arguments.timeout);
  }));
  if (json) {
    print_json({{"path", arguments.folder}, {"exported", true}});
  } else {
    fmt::print("Exported {}\n", printable(arguments.folder));
  }
  return ExitStatus::Done;
}

}  // namespace

void add_export(Command group) {
  const auto arguments = std::make_shared<ExportArguments>();
  Command command = group.command("export", "Turn raw data into CSV files and a timeline",
                                  "npukit profile export prof --timeout 1h");
  command.text("DIR", arguments->folder, "A PROF_ folder, or one that holds some", Need::Required);
  add_timeout(command, arguments->timeout);
  command.runs(with(arguments, run_export));
}

}  // namespace npukit::cli::profiling
