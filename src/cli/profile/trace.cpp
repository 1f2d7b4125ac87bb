#include "profile/analysis/trace.h"

#include "cli/profile/commands.h"

namespace npukit::cli::profiling {
namespace {

struct TraceArguments {
  std::vector<std::string> paths;
  std::string output = "npukit_trace.json";
};

Result<ExitStatus> run_trace(const TraceArguments& arguments, bool json) {
  if (arguments.paths.empty()) {
    fmt::print(stderr, "npukit: name a profile: npukit profile trace PATH\n");
    return ExitStatus::WrongUsage;
  }
  NPUKIT_ASSIGN(const auto trace, profile::write_trace(arguments.paths, arguments.output));
  Json object = {{"output", arguments.output},
                 {"events", trace.events},
                 {"origin_ns", trace.origin},
                 {"files", trace.files}};
  object.update(report(trace.notes));
  if (json) {
    print_json(object);
  } else {
    fmt::print("Wrote {} events to {}. Open it in Perfetto (ui.perfetto.dev).\n", trace.events,
               printable(arguments.output));
  }
  return ExitStatus::Done;
}

}  // namespace

void add_trace(Command group) {
  const auto arguments = std::make_shared<TraceArguments>();
  group
      .command("trace", "Join all ranks and the store's spans into one timeline for Perfetto",
               "npukit profile trace prof -o trace.json")
      .texts("PATH", arguments->paths, "Files, or folders with profiles below them")
      .text("-o,--output", arguments->output, "The file to write (default: npukit_trace.json)")
      .runs(with(arguments, run_trace));
}

}  // namespace npukit::cli::profiling
