// The commands of `npukit profile`, and what they share.
#pragma once

#include <chrono>

#include "base/errors.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "profile/analysis/profile.h"

namespace npukit::cli::profiling {

void add_record(Command group);
void add_export(Command group);
void add_summary(Command group);
void add_diff(Command group);
void add_trace(Command group);

// Declares --timeout, for the export.
void add_timeout(Command& command, std::chrono::milliseconds& timeout);

Result<profile::Profile> load(const std::string& path, profile::Shapes shapes);

// Rounded to whole nanoseconds.
double in_microseconds(double nanoseconds);

// Prints the warnings on stderr, and gives the members that every analysis has in its JSON.
Json report(const profile::Notes& notes);

// Printable, and shortened in the middle to fit a table.
std::string cell(std::string_view text);

// `table` has a header row. Prints nothing if that is all, and at most `limit` rows.
void print_section(Table table, std::uint64_t limit);

}  // namespace npukit::cli::profiling
