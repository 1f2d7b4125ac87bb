#include "profile/trace/trace.h"

#include "cli/profile/commands.h"
#include "cli/streams.h"

namespace npukit::cli::profiling {
namespace {

struct TraceArguments {
  std::vector<std::string> paths;
  std::string encoding;
  std::string output = "npukit_trace.json";
};

Result<ExitStatus> run_trace(const TraceArguments& arguments, bool json) {
  profile::WrittenTrace trace;
  NPUKIT_TRY(write_output(arguments.output, [&](const std::string& path) -> Status {
    const Progress progress("Writing");
    NPUKIT_ASSIGN(trace, profile::write_trace(arguments.paths, path, arguments.encoding));
    return {};
  }));
  Json object = {{"output", arguments.output},
                 {"path", arguments.output},
                 {"events", trace.events},
                 {"origin_ns", trace.origin},
                 {"files", trace.files}};
  object.update(report(trace.notes));
  if (json) {
    print_json(object);
  } else if (!is_stdout(arguments.output)) {
    fmt::print("Wrote {} to {}. Open it in Perfetto (ui.perfetto.dev).\n",
               counted(trace.events, "event"), printable(arguments.output));
  }
  return ExitStatus::Done;
}

}  // namespace

void add_trace(Command group) {
  const auto arguments = std::make_shared<TraceArguments>();
  group
      .command("trace", "Join all ranks and the store's spans into one timeline for Perfetto",
               "npukit profile trace prof -o trace.json")
      .texts("PATH...", arguments->paths, "Files, or folders with profiles below them",
             Need::Required)
      .output(arguments->output, arguments->output)
      .implied_force()
      .rule([arguments] { return refuse_empty("--output", arguments->output); })
      .encoding(arguments->encoding)
      .runs(with(arguments, run_trace));
}

}  // namespace npukit::cli::profiling
