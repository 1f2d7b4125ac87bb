#include "profile/analysis/efficiency.h"

#include "cli/profile/commands.h"
#include "cli/profile/json.h"

namespace npukit::cli::profiling {
namespace {

using namespace profile;

struct EfficiencyArguments {
  std::string path;
  std::string encoding;
  Selection selection;
  std::uint64_t limit = 0;
};

void print(const Efficiency& efficiency, std::uint64_t limit) {
  const double whole = efficiency.totals.time;
  print_table({{"Tasks with counters",
                fmt::format("{} in {}", efficiency.totals.count, format_time(whole))},
               {"To gain, at most", fmt::format("{} ({})", format_time(efficiency.gain),
                                                share_text(efficiency.gain, whole))}});
  Table bounds = {{"Bound by", "Count", "Total", "Share", "To gain"}};
  for (const auto& [bound, totals, gain] : efficiency.bounds) {
    bounds.push_back({std::string(bound), std::to_string(totals.count), format_time(totals.time),
                      share_text(totals.time, whole), format_time(gain)});
  }
  print_section(std::move(bounds), UINT64_MAX);
  Table kernels = {{"Kernel", "Count", "Total", "To gain", "Bound by", "Cube", "Vector", "Memory",
                    "Scalar", "Input shapes"}};
  for (const KernelEfficiency& kernel : efficiency.kernels) {
    const double time = kernel.totals.time;
    kernels.push_back({cell(kernel.name), std::to_string(kernel.totals.count), format_time(time),
                       format_time(kernel.gain), std::string(kernel.bound()),
                       share_text(kernel.cube, time), share_text(kernel.vector, time),
                       share_text(kernel.memory, time), share_text(kernel.scalar, time),
                       cell(kernel.shapes)});
  }
  print_section(std::move(kernels), limit);
}

Result<ExitStatus> run_efficiency(const EfficiencyArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const Profile profile,
                load(arguments.path, arguments.encoding, Detail::Counters, arguments.selection));
  const Json notes = report(profile.notes);
  const Efficiency efficiency = measure_efficiency(profile);
  if (efficiency.kernels.empty()) {
    return fail(
        ErrorCode::NotFound,
        "{} has no counters of the AI Core's pipes: record with the PipeUtilization metrics, "
        "at Level1 or above in torch_npu, and name a table of tasks or a database",
        arguments.path);
  }
  if (json) {
    Json object = efficiency_json(efficiency, arguments.limit);
    object["files"] = profile.files;
    object.update(notes);
    print_json(object);
  } else {
    print(efficiency, arguments.limit != 0 ? arguments.limit : kDefaultRows);
  }
  return ExitStatus::Done;
}

}  // namespace

void add_efficiency(Command group) {
  const auto arguments = std::make_shared<EfficiencyArguments>();
  Command command =
      group.command("efficiency", "Show what bounds each kernel, and which have most time to gain",
                    "npukit profile efficiency prof");
  command
      .text("PATH", arguments->path, "A file, or a folder with profiles below it", Need::Required)
      .limit(arguments->limit, "Kernels to list (default: 10, or all with --json)");
  add_selection(command, arguments->selection);
  command.encoding(arguments->encoding);
  command.runs(with(arguments, run_efficiency));
}

}  // namespace npukit::cli::profiling
