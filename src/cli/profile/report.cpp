// The report is report/body.html with the JSON of the other commands, which its scripts draw.
#include "base/output_file.h"
#include "base/size.h"
#include "cli/profile/commands.h"
#include "cli/profile/json.h"
#include "cli/profile/report/page.h"
#include "cli/streams.h"

namespace npukit::cli::profiling {
namespace {

using namespace profile;

// The page of a diff always has a verdict.
constexpr double kDefaultLimitPercent = 5;

struct ReportArguments {
  std::string path;
  std::optional<std::string> after;
  std::string output = "npukit_profile.html";
  bool force = false;
  std::optional<double> fail_over;
  std::string encoding;
  Selection selection;
};

struct Report {
  Json data;
  Notes notes;
  Result<ExitStatus> status = ExitStatus::Done;
};

Json profile_json(const std::string& path, const Profile& profile) {
  const Summary summary = summarise(profile);
  Json object = summary_json(profile, summary, 0);
  object["efficiency"] = efficiency_json(summary.efficiency, 0);
  object["path"] = path;
  return object;
}

Result<Report> report_on_one(const ReportArguments& arguments) {
  NPUKIT_ASSIGN(const Profile profile,
                load(arguments.path, arguments.encoding, Detail::Counters, arguments.selection));
  return Report{{{"profile", profile_json(arguments.path, profile)}}, profile.notes};
}

Result<Report> report_on_two(const ReportArguments& arguments) {
  NPUKIT_ASSIGN(const Profile before,
                load(arguments.path, arguments.encoding, Detail::Comparison, arguments.selection));
  NPUKIT_ASSIGN(const Profile after, load(*arguments.after, arguments.encoding, Detail::Comparison,
                                          arguments.selection));
  NPUKIT_ASSIGN(const Diff diff, diff_of(before, after));
  const double limit = arguments.fail_over.value_or(kDefaultLimitPercent);
  const Verdict verdict = judge(diff, limit);
  return Report{{{"before", profile_json(arguments.path, before)},
                 {"after", profile_json(*arguments.after, after)},
                 {"diff", diff_json(diff, verdict)},
                 {"limit_percent", limit}},
                diff.notes,
                arguments.fail_over ? gate_status(diff, verdict) : ExitStatus::Done};
}

Status check_report_target(const ReportArguments& arguments, const std::string& output) {
  for (const std::string& path : {arguments.path, arguments.after.value_or(arguments.path)}) {
    Notes unused;
    NPUKIT_ASSIGN(const std::vector<Run> runs, discover(path, arguments.encoding, unused));
    NPUKIT_TRY(check_not_input(runs, output));
  }
  return OutputFile::check_target(output, arguments.force);
}

void write_page(OutputFile& output, const Json& data) {
  constexpr std::string_view kSlot = "%DATA%";
  const std::size_t slot = kPage.find(kSlot);
  output.write(kPage.substr(0, slot));
  // With no '<', nothing in the data can end its script element.
  for (const char& c : json_line(data))
    output.write(c == '<' ? "\\u003c" : std::string_view(&c, 1));
  output.write(kPage.substr(slot + kSlot.size()));
}

Result<ExitStatus> run_report(const ReportArguments& arguments, bool json) {
  Result<ExitStatus> status = ExitStatus::Done;
  Json written = {{"path", arguments.output}, {"format", "html"}};
  const auto write = [&](const std::string& path) -> Status {
    NPUKIT_TRY(check_report_target(arguments, path));
    NPUKIT_ASSIGN(Report made,
                  arguments.after ? report_on_two(arguments) : report_on_one(arguments));
    const Json notes = report(made.notes);
    made.data.update(notes);
    status = made.status;
    NPUKIT_ASSIGN(const auto output, OutputFile::create(path, arguments.force));
    write_page(*output, made.data);
    NPUKIT_TRY(output->commit());
    written["bytes"] = std::filesystem::file_size(path);
    written.update(notes);
    return {};
  };
  NPUKIT_TRY(write_output(arguments.output, write));
  if (json) {
    print_json(written);
  } else if (!is_stdout(arguments.output)) {
    fmt::print("Wrote {} ({})\n", printable(arguments.output),
               format_size(written["bytes"].get<std::uint64_t>()));
  }
  return status;
}

}  // namespace

void add_report(Command group) {
  const auto arguments = std::make_shared<ReportArguments>();
  Command command = group.command(
      "report", "Write one HTML page that works offline, for a profile or a diff",
      "npukit profile report prof -o prof.html\nnpukit profile report prof.1 prof -o diff.html");
  command
      .text("PATH", arguments->path, "A file, or a folder with profiles below it", Need::Required)
      .parsed(
          "AFTER",
          [arguments](const std::string& path) {
            arguments->after = path;
            return refuse_empty("it", path);
          },
          "A later profile, to compare with the first")
      .output(arguments->output, arguments->output)
      .force(arguments->force)
      .rule([arguments] { return refuse_empty("--output", arguments->output); })
      .rule([arguments]() -> Status {
        if (arguments->after || !arguments->fail_over) return {};
        return fail(ErrorCode::InvalidArgument, "--fail-over needs two profiles");
      });
  add_fail_over(command, arguments->fail_over);
  add_selection(command, arguments->selection);
  command.encoding(arguments->encoding);
  command.runs(with(arguments, run_report));
}

}  // namespace npukit::cli::profiling
