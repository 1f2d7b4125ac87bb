// The `npukit snapshot` commands, and what they share.
#pragma once

#include "base/errors.h"
#include "cli/command.h"
#include "cli/snapshot/display.h"
#include "cli/snapshot/files.h"
#include "snapshot/bytes.h"
#include "snapshot/findings.h"
#include "snapshot/selection.h"

namespace npukit::cli::snapshots {

void add_summary(Command group);
void add_top(Command group);
void add_steps(Command group);
void add_oom(Command group);
void add_leaks(Command group);
void add_diff(Command group);
void add_check(Command group);
void add_export(Command group);
void add_split(Command group);
void add_report(Command group);

// Declares a command with its snapshot and --devices.
Command reading(Command group, const std::string& name, const std::string& help,
                const std::string& example, Source& source, std::string_view placeholder = "FILE");
void add_own_option(Command& command, Source& source);
void add_moment_option(Command& command, Moment& moment, const std::string& purpose);
void add_grouping_option(Command& command, Grouping& grouping, const std::string& by_default);
void add_capacity_option(Command& command, std::optional<std::int64_t>& capacity);

template <typename T>
std::span<const T> first_of(const std::vector<T>& all, std::uint64_t limit) {
  return std::span(all).first(std::min<std::uint64_t>(all.size(), limit));
}

}  // namespace npukit::cli::snapshots
