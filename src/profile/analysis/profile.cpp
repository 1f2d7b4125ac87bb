#include "profile/analysis/profile.h"

#include <array>
#include <set>

#include "base/errors.h"
#include "profile/analysis/grouper.h"
#include "profile/read/table.h"
#include "profile/read/text_input.h"
#include "profile/read/timeline.h"

namespace npukit::profile {
namespace {

// The kinds of file that list tasks, best first.
constexpr std::array kTaskSources{FileKind::Table,          FileKind::KernelDetails,
                                  FileKind::OpSummary,      FileKind::TorchTimeline,
                                  FileKind::MsprofTimeline, FileKind::TaskTime,
                                  FileKind::TaskTimeline};

struct DeviceEntries {
  Grouper tasks;
  Grouper op_totals;
  std::deque<Interval> intervals;
  std::set<std::string> steps;
  LastText step;

  void add_task(const Entry& entry) {
    const std::uint32_t group = tasks.add(entry);
    if (const auto& start = entry.start) {
      intervals.push_back(
          {*start, *start + entry.time, group, tasks.groups[group].is_communication});
    }
    if (step.changes_to(entry.step) && clean_text(entry.step) != kUnknown) {
      steps.emplace(entry.step);
    }
  }
};

std::uint64_t compute_tasks(const std::vector<Group>& groups) {
  std::uint64_t count = 0;
  for (const Group& group : groups) count += group.is_communication ? 0 : group.totals.count;
  return count;
}

class RunLoader {
 public:
  RunLoader(const Run& run, Shapes shapes, Profile& profile)
      : run_(run), shapes_(shapes), profile_(profile) {}

  Status load() {
    NPUKIT_ASSIGN(has_call_table_, read(FileKind::ApiStatistic));
    std::optional<FileKind> source;
    for (const FileKind kind : kTaskSources) {
      NPUKIT_ASSIGN(const bool found, read(kind));
      if (found) source = kind;
      if (!devices_.empty()) break;
    }
    NPUKIT_TRY(read(FileKind::OpStatistic));
    if (devices_.empty()) profile_.notes.warn(run_.name + " has no device tasks");
    if (!source && !devices_.empty()) {
      profile_.notes.warn(run_.name +
                          " has op_statistic but no table of tasks or timeline, so its kernels, "
                          "communication and idle time are unknown");
    }
    merge_unnamed_device();

    const bool has_op_types = source == FileKind::KernelDetails || source == FileKind::OpSummary;
    for (auto& [device, entries] : devices_) add_rank(device, entries, has_op_types);
    std::ranges::move(calls_.groups, std::back_inserter(profile_.host_calls));
    return {};
  }

 private:
  using Devices = std::map<std::optional<int>, DeviceEntries>;

  // Says whether there was anything to read.
  Result<bool> read(FileKind kind) {
    const auto files = run_.files.find(kind);
    if (files == run_.files.end()) return false;
    bool any = false;
    for (const File& file : files->second) {
      const Visit visit = [&](const Entry& entry) { add(entry, file); };
      const Status status = file.is_timeline()
                                ? read_timeline(file.path, profile_.notes, visit)
                                : read_table(file.path, shapes_, profile_.notes, visit);
      if (status) {
        profile_.files.push_back(file.path);
        any = true;
      } else if (status.error().code == ErrorCode::NotFound) {
        profile_.notes.missing(status.error().message);
      } else {
        return Failure(status.error());
      }
    }
    return any;
  }

  DeviceEntries& entries_of(const std::optional<int>& device) {
    if (latest_ == devices_.end() || latest_->first != device) [[unlikely]] {
      latest_ = devices_.try_emplace(device).first;
    }
    return latest_->second;
  }

  void add(const Entry& entry, const File& file) {
    if (entry.content == Content::HostCalls) {
      if (!has_call_table_) calls_.add(entry);
      return;
    }
    DeviceEntries& entries = entries_of(entry.device ? entry.device : file.device);
    if (entry.content == Content::Tasks) {
      entries.add_task(entry);
    } else {
      entries.op_totals.add(entry);
    }
  }

  // The tasks' file may name no device while the totals' does, or the reverse. They are the same
  // work, so it must count once.
  void merge_unnamed_device() {
    if (devices_.size() < 2 || !devices_.contains(std::nullopt)) return;
    DeviceEntries& unnamed = devices_.begin()->second;
    DeviceEntries& named = devices_.rbegin()->second;
    if (unnamed.tasks.groups.empty()) {
      if (devices_.size() == 2) named.op_totals = std::move(unnamed.op_totals);
    } else if (named.tasks.groups.empty()) {
      if (devices_.size() == 2) {
        unnamed.op_totals = std::move(named.op_totals);
        named = std::move(unnamed);
      }
    } else {
      return;
    }
    devices_.erase(std::nullopt);
  }

  void warn_of_unknown_cores(const Rank& rank) {
    for (const Group& group : rank.tasks) {
      if (group.is_communication || group.core == kUnknown || is_kernel(group.core)) continue;
      profile_.notes.warn(
          fmt::format("tasks of the unknown core type '{}' count as compute", excerpt(group.core)));
    }
  }

  void add_rank(std::optional<int> device, DeviceEntries& entries, bool has_op_types) {
    Rank rank{run_.name, run_.rank, device, entries.steps.size(), std::move(entries.tasks.groups)};
    if (devices_.size() > 1 && device) rank.name += fmt::format(" device {}", *device);
    warn_of_unknown_cores(rank);
    const std::uint64_t listed = compute_tasks(rank.tasks);
    const std::uint64_t counted = compute_tasks(entries.op_totals.groups);
    if (has_op_types && listed < counted) {
      profile_.notes.missing(
          fmt::format("{}: op_statistic counts {} compute tasks and the table of tasks has {}, so "
                      "{} are missing",
                      rank.name, counted, listed, counted - listed));
    }
    if (!has_op_types || rank.tasks.empty()) rank.op_totals = std::move(entries.op_totals.groups);
    if (!entries.intervals.empty()) rank.activity = measure_activity(std::move(entries.intervals));
    profile_.ranks.push_back(std::move(rank));
  }

  const Run& run_;
  Shapes shapes_;
  Profile& profile_;
  Devices devices_;
  Devices::iterator latest_ = devices_.end();  // While the files are read.
  Grouper calls_;
  bool has_call_table_ = false;
};

}  // namespace

Result<Profile> load_profile(const std::filesystem::path& path, Shapes shapes) {
  Profile profile;
  NPUKIT_ASSIGN(const std::vector<Run> runs, discover(path, profile.notes));
  for (const Run& run : runs) {
    if (run.files.size() == 1 && run.files.contains(FileKind::Spans)) continue;
    NPUKIT_TRY(RunLoader(run, shapes, profile).load());
  }
  if (!profile.files.empty()) return profile;
  if (profile.notes.warnings.empty()) {
    return fail(ErrorCode::NotFound, "{} holds only the store's spans: use `npukit profile trace`",
                path.native());
  }
  return fail(ErrorCode::NotFound, "{}", profile.notes.warnings.front());
}

}  // namespace npukit::profile
