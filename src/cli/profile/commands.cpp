#include "cli/profile/commands.h"

#include "cli/parts.h"

namespace npukit::cli {

void declare_profile(Command program) {
  using namespace profiling;
  const Command group = program.command(
      "profile", "Record Ascend profiles, and explain them",
      "npukit profile record -o prof -- python infer.py\nnpukit profile summary prof");
  for (const auto add :
       {add_record, add_export, add_summary, add_efficiency, add_diff, add_report, add_trace})
    add(group);
}

namespace profiling {

void add_timeout(Command& command, std::chrono::milliseconds& timeout) {
  command.time("--timeout", timeout, "Give up on the export after this long (default: 30m)");
}

void add_selection(Command& command, profile::Selection& selection) {
  command
      .parsed("--steps LIST", into(selection.steps, profile::parse_steps),
              "Only these steps: 3,5-8, or 2- for all from step 2 on")
      .parsed(
          "--from TIME", into(selection.from, profile::parse_offset),
          "Leave out what comes before this time, counted from the first task: 250us, 1.5ms or 2s")
      .parsed("--to TIME", into(selection.to, profile::parse_offset),
              "Leave out what comes after this time")
      .parsed(
          "--step-end NAME",
          [&selection](const std::string& name) {
            selection.step_end = name;
            return refuse_empty("it", name);
          },
          "End a step with each task of this operator type or kernel, as for a server that marks "
          "no steps")
      .not_both("--steps", "--from")
      .not_both("--steps", "--to")
      .rule([&selection]() -> Status {
        if (!selection.to || selection.from.value_or(0) < *selection.to) return {};
        return fail(ErrorCode::InvalidArgument, "--to must be later than --from");
      });
}

void add_fail_over(Command& command, std::optional<double>& percent) {
  command.parsed("--fail-over PERCENT", into(percent, parse_percent),
                 "Exit with 3 if a step, its compute time or a large operator is this much slower, "
                 "beyond noise");
}

Result<profile::Profile> load(const std::string& path, const std::string& encoding,
                              profile::Detail detail, const profile::Selection& selection) {
  NPUKIT_ASSIGN(profile::Profile loaded, while_showing("Reading", [&] {
                  return profile::load_profile(path, detail, encoding);
                }));
  if (const Status selected = select(loaded, selection); !selected) {
    return fail(selected.error().code, "{} {}", path, selected.error().message);
  }
  return loaded;
}

Result<profile::Diff> diff_of(const profile::Profile& before, const profile::Profile& after) {
  Result<profile::Diff> diff = compare(before, after);
  if (!diff) {
    print_warnings(before.notes.warnings);
    print_warnings(after.notes.warnings);
  }
  return diff;
}

Result<ExitStatus> gate_status(const profile::Diff& diff, const profile::Verdict& verdict) {
  if (!verdict.regressions.empty()) return ExitStatus::CheckFailed;
  if (diff.notes.complete) return ExitStatus::Done;
  return fail(ErrorCode::Corrupt, "--fail-over cannot pass a profile that is not complete");
}

Json report(const profile::Notes& notes) {
  print_warnings(notes.warnings);
  return {{"complete", notes.complete}, {"warnings", notes.warnings}};
}

std::string share_text(double part, double whole) {
  return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : "-";
}

std::string cell(std::string_view text) {
  constexpr std::size_t kHalf = 30;
  if (text.size() <= 2 * kHalf + 3) return printable(text);
  const auto character_at = [&](std::size_t at) {
    while (at > 0 && (text[at] & 0xC0) == 0x80) --at;
    return at;
  };
  return printable(text.substr(0, character_at(kHalf))) + "..." +
         printable(text.substr(character_at(text.size() - kHalf)));
}

void print_section(Table table, std::uint64_t limit) {
  const std::size_t rows = table.size() - 1;
  if (rows == 0) return;
  if (rows > limit) table.resize(limit + 1);
  fmt::print("\n");
  print_table(table);
  print_left_out(rows + 1 - table.size());
}

}  // namespace profiling
}  // namespace npukit::cli
