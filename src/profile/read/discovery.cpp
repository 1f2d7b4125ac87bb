#include "profile/read/discovery.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "profile/read/file_name.h"
#include "profile/read/sqlite.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxDepth = 16;
constexpr std::string_view kTorchOutput = "ASCEND_PROFILER_OUTPUT";
constexpr std::string_view kMsprofOutput = "mindstudio_profiler_output";

struct Candidate {
  File file;
  FileName name;
  int precedence = 0;  // A profile can hold one table in several folders. The lowest counts.
};

struct Found {
  std::optional<int> rank;
  bool has_raw_data = false;
  std::map<FileKind, std::vector<Candidate>> candidates;
};

struct NaturalOrder {
  bool operator()(const fs::path& a, const fs::path& b) const {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  }
};

std::optional<int> number_after(std::string_view prefix, const fs::path& name) {
  const std::string_view text = name.native();
  return text.starts_with(prefix) ? parse_integer<int>(text.substr(prefix.size())) : std::nullopt;
}

// Where a folder lies in a profile's layout.
struct Place {
  fs::path run;
  std::optional<int> device;
  int precedence = 2;

  [[nodiscard]] Place enter(const fs::path& folder) const {
    const std::string name = folder.filename();
    std::error_code ignored;
    if (name == kTorchOutput) return {run, {}, 0};
    if (name == kMsprofOutput) return {run, {}, 1};
    if (const auto number = number_after("device_", name)) return {run, number, 3};
    if (name == "host" || name == "summary" || name == "timeline" || name == "analyze")
      return {run, device, 3};
    // torch_npu keeps CANN's own profile beside the tables that it made from it.
    if (name.starts_with("PROF_") && fs::exists(run / kTorchOutput, ignored)) return {run};
    return {folder};
  }
};

class Search {
 public:
  explicit Search(Notes& notes) : notes_(notes) {}

  void walk(const fs::path& folder, const Place& place, int depth) {
    std::error_code error;
    if (depth > kMaxDepth || !seen_.insert(fs::canonical(folder, error)).second) return;
    std::set<fs::path, NaturalOrder> entries;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      entries.insert(entry->path());
    }
    if (error) notes_.missing(fmt::format("cannot list {}: {}", folder.native(), error.message()));
    check_recording_ended(folder, entries);
    for (const fs::path& entry : entries) {
      if (!fs::is_directory(entry, error)) {
        // Opening a pipe would wait for ever.
        if (!fs::is_other(entry, error)) add_file(entry, place);
      } else if (entry.filename().native().front() != '.') {
        const Place inner = place.enter(entry);
        if (inner.device) runs[inner.run].has_raw_data = true;
        if (entry.filename() == "host") hosts.insert(inner.run);
        walk(entry, inner, depth + 1);
      }
    }
  }

  std::map<fs::path, Found, NaturalOrder> runs;
  std::set<fs::path> hosts;  // The runs that have raw data of the host.

 private:
  void add_file(const fs::path& path, const Place& place) {
    if (const auto name = parse_file_name(path.filename())) {
      // Without its folders, an old file still names its device first.
      const auto numbers = split(name->part, '_');
      const auto device =
          place.device || numbers.size() < 2 ? place.device : parse_integer<int>(numbers.front());
      runs[place.run].candidates[name->kind].push_back(
          {{path, name->kind, device}, *name, place.precedence});
    } else if (const auto rank = number_after("profiler_info_", path.stem())) {
      runs[place.run].rank = rank;
    }
  }

  void check_recording_ended(const fs::path& folder, const auto& entries) {
    const auto has = [&](std::string_view prefix) {
      return std::ranges::any_of(entries, [&](const fs::path& entry) {
        return entry.filename().native().starts_with(prefix);
      });
    };
    if (has("start_info") && !has("end_info")) {
      notes_.missing(folder.native() +
                     " has no end_info: recording never stopped, so its last tasks are missing");
    }
  }

  Notes& notes_;
  std::set<fs::path> seen_;
};

// Slices of one export can differ in time, so a new export shows by its slices starting again.
// Some exporters give the first slice no number.
void add_newest_export(std::vector<Candidate> part, std::vector<File>& files, Notes& notes) {
  std::ranges::sort(part, {},
                    [](const Candidate& c) { return std::tie(c.name.time, c.name.slice); });
  std::size_t first = 0;
  for (std::size_t i = 1; i < part.size(); ++i) {
    if (part[i].name.slice.value_or(0) <= part[i - 1].name.slice.value_or(0)) first = i;
  }
  int expected = 0;
  const auto lacks_slice = [&](const fs::path& beside) {
    notes.missing(fmt::format("slice {} of {} is missing", expected, beside.native()));
  };
  for (const Candidate& candidate : std::span(part).subspan(first)) {
    if (candidate.name.slice.value_or(0) != expected) lacks_slice(candidate.file.path);
    expected = candidate.name.slice.value_or(0) + 1;
    files.push_back(candidate.file);
  }
  if (first > 0 && part.back().name.slice && part[first - 1].name.slice >= expected) {
    lacks_slice(part.back().file.path);
  }
}

std::vector<File> choose(const std::vector<Candidate>& candidates, Notes& notes) {
  const int best = std::ranges::min(candidates, {}, &Candidate::precedence).precedence;
  std::map<fs::path, std::vector<Candidate>, NaturalOrder> parts;
  for (const Candidate& candidate : candidates) {
    if (candidate.precedence != best) continue;
    parts[candidate.file.path.parent_path() / candidate.name.part].push_back(candidate);
  }
  std::vector<File> files;
  for (auto& [key, part] : parts) add_newest_export(std::move(part), files, notes);
  return files;
}

// Whether the paths part ways as "prof.1" and "prof" do.
bool one_was_set_aside(const fs::path& run, const fs::path& other) {
  const auto [ours, theirs] = std::ranges::mismatch(run, other);
  if (ours == run.end() || theirs == other.end()) return false;
  return number_after(theirs->native() + '.', *ours) || number_after(ours->native() + '.', *theirs);
}

// Their totals are added up, which is seldom what was meant.
void warn_of_repeated_recordings(const std::vector<Run>& runs, Notes& notes) {
  for (auto run = runs.begin(); run != runs.end(); ++run) {
    const auto earlier = std::find_if(runs.begin(), run, [&](const Run& other) {
      return (run->rank && run->rank == other.rank) || one_was_set_aside(run->name, other.name);
    });
    if (earlier == run) continue;
    notes.warn(
        fmt::format("{} and {} seem to be separate recordings, but count as two ranks: name one of "
                    "them, or use `npukit profile diff`",
                    earlier->name, run->name));
    return;
  }
}

std::optional<int> rank_in_name(const File& file) {
  const std::string stem = file.path.stem();
  return parse_integer<int>(stem.substr(stem.rfind('_') + 1));
}

// People gather their ranks' databases in one folder, where only the names tell them apart.
void add_runs(Run run, std::vector<Run>& runs) {
  const auto databases = run.files.find(FileKind::TorchDatabase);
  if (databases == run.files.end() || databases->second.size() == 1) {
    if (databases != run.files.end() && !run.rank) run.rank = rank_in_name(databases->second[0]);
    runs.push_back(std::move(run));
    return;
  }
  for (const File& file : databases->second) {
    runs.push_back({.name = fs::path(run.name) / file.path.filename(),
                    .rank = rank_in_name(file),
                    .files = {{file.kind, {file}}}});
  }
}

// A single file may have any name.
Result<Run> run_of_file(const fs::path& path, const std::string& encoding) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) {
    return fail(ErrorCode::InvalidArgument, "{} is not a plain file or a folder", path.native());
  }
  if (is_sqlite_file(path)) {
    constexpr FileKind kKind = FileKind::TorchDatabase;
    return Run{.name = path.filename(), .files = {{kKind, {File{path, kKind}}}}};
  }
  File file{.path = path, .encoding = encoding};
  NPUKIT_ASSIGN(TextReader input, open_text(file));
  std::array<char, 1024> head{};
  NPUKIT_ASSIGN(const std::size_t size, input.read(head));
  const std::string_view text = trim({head.data(), size});
  const std::string extension = lower_case(path.extension().native());
  const bool is_json = extension == ".json" ||
                       (extension != ".csv" && (text.starts_with('[') || text.starts_with('{')));
  file.kind = is_json ? FileKind::MsprofTimeline : FileKind::Table;
  return Run{.name = path.filename(), .files = {{file.kind, {file}}}};
}

}  // namespace

bool File::is_timeline() const {
  return kind == FileKind::TorchTimeline || kind == FileKind::MsprofTimeline ||
         kind == FileKind::TaskTimeline || kind == FileKind::Spans;
}

bool File::is_database() const {
  return kind == FileKind::TorchDatabase || kind == FileKind::MsprofDatabase;
}

Status check_not_input(const std::vector<Run>& runs, const fs::path& output) {
  std::error_code ignored;
  const auto is_output = [&](const File& file) {
    return fs::equivalent(file.path, output, ignored);
  };
  for (const Run& run : runs) {
    for (const auto& [kind, files] : run.files) {
      if (std::ranges::none_of(files, is_output)) continue;
      return fail(ErrorCode::InvalidArgument, "{} is part of the profile: name another output",
                  output.native());
    }
  }
  return {};
}

Result<std::vector<Run>> discover(const fs::path& path, const std::string& encoding, Notes& notes) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) return fail_errno(error.value(), "read " + path.native());
  if (!fs::is_directory(status)) {
    return run_of_file(path, encoding).map([](Run run) { return std::vector{std::move(run)}; });
  }
  const fs::path resolved = fs::canonical(path, error);
  Search search(notes);
  search.walk(path, {path, number_after("device_", resolved.filename())}, 0);

  std::vector<Run> runs;
  for (const auto& [folder, found] : search.runs) {
    Run run{folder == path ? resolved.filename() : folder.lexically_relative(path), found.rank};
    for (const auto& [kind, candidates] : found.candidates) {
      run.files[kind] = choose(candidates, notes);
      for (File& file : run.files[kind]) file.encoding = encoding;
    }
    run.is_host_only = search.hosts.contains(folder) && !found.has_raw_data && !found.rank;
    // Other programs name their files "analysis.db" and "communication.json" too.
    const bool has_only_collectives =
        run.files.size() ==
        run.files.count(FileKind::CollectivesJson) + run.files.count(FileKind::CollectivesDatabase);
    if (!has_only_collectives) {
      add_runs(std::move(run), runs);
    } else if (found.has_raw_data) {
      notes.missing(
          fmt::format("{} has raw data but no export: run `npukit profile export` on it, "
                      "on a machine with CANN",
                      folder.native()));
    } else if (found.rank || fs::exists(folder / kTorchOutput, error)) {
      notes.missing(folder.native() + " has no tables: torch_npu's analysis did not finish");
    }
  }
  warn_of_repeated_recordings(runs, notes);
  if (!runs.empty()) return runs;
  std::string causes;
  for (const std::string& warning : notes.warnings) causes += "; " + warning;
  return fail(ErrorCode::NotFound,
              "there is no kernel_details, op_summary, op_statistic or task_time CSV, and no "
              "database or timeline, below {}{}",
              path.native(), causes);
}

}  // namespace npukit::profile
