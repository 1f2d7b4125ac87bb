#include "topology/capture.h"
#include "base/errors.h"
#include "bind/plan.h"
#include "cli/bind/commands.h"
#include "cli/output.h"

namespace npukit::cli {
namespace {

struct CaptureArguments {
  std::string folder;
  bind::Options options;
};

Result<ExitStatus> run_capture(const CaptureArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto query, bind::host_query(arguments.options));
  NPUKIT_ASSIGN(const auto report, topology::capture(query, arguments.folder));
  print_warnings(report.warnings);
  json ? print_json(
             {{"path", arguments.folder}, {"files", report.files}, {"warnings", report.warnings}})
       : fmt::print("Recorded {} in {}; read them with --host.\n", counted(report.files, "file"),
                    printable(arguments.folder));
  return ExitStatus::Done;
}

}  // namespace

void add_bind_capture(Command group) {
  const auto arguments = std::make_shared<CaptureArguments>();
  Command command = group.command(
      "capture", "Record this host for --host and for bug reports, without serial numbers",
      "npukit bind capture my-host");
  add_host_options(command, arguments->options);
  command.text("DIR", arguments->folder, "A new or empty folder")
      .text("-o,--output DIR", arguments->folder, "The same as DIR")
      .either("DIR", "--output")
      .rule([arguments] { return refuse_empty("DIR", arguments->folder); })
      .runs(with(arguments, run_capture));
}

}  // namespace npukit::cli
