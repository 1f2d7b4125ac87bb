// Finding the exported files below a folder, each once.
#pragma once

#include <filesystem>
#include <map>

#include "npukit/error.h"
#include "profile/read/entry.h"

namespace npukit::profile {

enum class FileKind {
  KernelDetails,
  OpSummary,
  TaskTime,
  TorchDatabase,
  MsprofDatabase,
  TorchTimeline,
  MsprofTimeline,
  TaskTimeline,
  OpStatistic,
  ApiStatistic,
  CollectivesJson,  // These two hold the profiler's own split of each collective's time.
  CollectivesDatabase,
  Spans,
  Table,  // A file that the user named. Its header says what it holds.
};

struct File {
  std::filesystem::path path;
  FileKind kind = FileKind::Table;
  std::optional<int> device;  // Old layouts have it only in the path.
  std::string encoding;       // As for TextReader.

  [[nodiscard]] bool is_timeline() const;
  [[nodiscard]] bool is_database() const;
};

// The output of one profiled process.
struct Run {
  std::string name;  // Its folder, relative to the path that was asked for.
  std::optional<int> rank;
  bool is_host_only = false;  // msprof's folder for a process that opened no device.
  // Of each kind, the newest export's slices in order.
  std::map<FileKind, std::vector<File>> files;
};

// Searches at most 16 folders deep. The error says why a folder has nothing to read.
Result<std::vector<Run>> discover(const std::filesystem::path& path, const std::string& encoding,
                                  Notes& notes);

// Fails if `output` is one of the runs' files.
Status check_not_input(const std::vector<Run>& runs, const std::filesystem::path& output);

}  // namespace npukit::profile
