// The commands of `npukit profile`, and what they share.
#pragma once

#include <chrono>

#include "base/errors.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "profile/analysis/gate.h"
#include "profile/analysis/selection.h"

namespace npukit::cli::profiling {

inline constexpr std::uint64_t kDefaultRows = 10;

void add_record(Command group);
void add_export(Command group);
void add_summary(Command group);
void add_efficiency(Command group);
void add_diff(Command group);
void add_report(Command group);
void add_trace(Command group);

// Declares --timeout, for the export.
void add_timeout(Command& command, std::chrono::milliseconds& timeout);

// Declares --steps, --from, --to and --step-end.
void add_selection(Command& command, profile::Selection& selection);

// Declares --fail-over.
void add_fail_over(Command& command, std::optional<double>& percent);

Result<profile::Profile> load(const std::string& path, const std::string& encoding,
                              profile::Detail detail, const profile::Selection& selection);

// If it fails, it first prints the profiles' warnings, which often give the cause.
Result<profile::Diff> diff_of(const profile::Profile& before, const profile::Profile& after);

// The exit status under --fail-over.
Result<ExitStatus> gate_status(const profile::Diff& diff, const profile::Verdict& verdict);

// Prints the warnings on stderr, and gives the members that every analysis has in its JSON.
Json report(const profile::Notes& notes);

// "12.3%", or "-" if `whole` is 0.
std::string share_text(double part, double whole);

// Printable, and shortened in the middle to fit a table.
std::string cell(std::string_view text);

// `table` has a header row. Prints nothing if that is all, and at most `limit` rows.
void print_section(Table table, std::uint64_t limit);

}  // namespace npukit::cli::profiling
