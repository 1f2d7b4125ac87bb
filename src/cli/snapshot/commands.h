// The `npukit snapshot` commands, and what they share.
#pragma once

#include "base/errors.h"
#include "cli/command.h"
#include "cli/output.h"
#include "snapshot/bytes.h"
#include "snapshot/findings.h"
#include "snapshot/selection.h"

namespace npukit::cli::snapshots {

using namespace npukit::snapshot;

void add_summary(Command group);
void add_top(Command group);
void add_oom(Command group);
void add_leaks(Command group);
void add_diff(Command group);
void add_check(Command group);
void add_export(Command group);
void add_split(Command group);
void add_report(Command group);

struct Source {
  std::string path;
  std::optional<int> device;
  std::string own_path;
};

// Declares a command with its FILE and --device.
Command reading(Command group, const std::string& name, const std::string& help,
                const std::string& example, Source& source);
void add_own_option(Command& command, Source& source);
void add_moment_option(Command& command, Moment& moment, const std::string& purpose);
void add_grouping_option(Command& command, Grouping& grouping, const std::string& by_default);
void add_capacity_option(Command& command, std::optional<std::int64_t>& capacity);

// A file with the history of each chosen device.
struct Opened {
  explicit Opened(Snapshot loaded, const Source& source);
  Opened(const Opened&) = delete;
  Opened& operator=(const Opened&) = delete;

  Snapshot file;
  OwnFrames own;
  std::vector<History> histories;
};

Result<std::unique_ptr<Opened>> open(const Source& source);

// Progress that appears only once the work has proved long, and goes with the last copy.
OnProgress when_slow(std::string label);

// --force never lets an output take the place of the snapshot itself.
Status check_output(const Source& source, const std::string& output, bool replace);

// Prints {"devices": ...}, or else each device by `print`.
void print_devices(const Json& devices, bool json, const std::function<void(const Json&)>& print);
void print_written(const std::string& path, std::string_view format, bool json);
// Python frames, innermost first; native ones if there are no others.
void print_frames(const Json& frames);

// A file's text, made safe for a terminal.
std::string shown(const Json& text);
std::string bytes_at(const Json& object, const char* key);

template <typename T>
std::span<const T> first_of(const std::vector<T>& all, std::uint64_t limit) {
  return std::span(all).first(std::min<std::uint64_t>(all.size(), limit));
}

}  // namespace npukit::cli::snapshots
