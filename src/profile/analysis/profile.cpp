#include "profile/analysis/profile.h"

#include <array>

#include "base/errors.h"
#include "profile/analysis/collectives.h"
#include "profile/analysis/efficiency.h"
#include "profile/analysis/grouper.h"
#include "profile/analysis/steps.h"
#include "profile/read/any_file.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

// The kinds of file that list tasks, best first. torch_npu's know its steps.
constexpr std::array kTaskSources{
    FileKind::Table,          FileKind::KernelDetails,  FileKind::TorchDatabase,
    FileKind::OpSummary,      FileKind::MsprofDatabase, FileKind::TorchTimeline,
    FileKind::MsprofTimeline, FileKind::TaskTime,       FileKind::TaskTimeline};

struct DeviceEntries {
  std::optional<int> rank;
  Grouper tasks;
  Grouper op_totals;
  Intervals intervals;
  std::deque<CountedTask> counted;
  StepMarks steps;

  void add_task(const Entry& entry) {
    const std::uint32_t group = tasks.add(entry);
    const bool communicates = tasks.groups[group].is_communication();
    if (const auto& start = entry.start) {
      intervals.push_back({*start, *start + entry.time, group, communicates});
    }
    if (entry.counters == nullptr || communicates) return;
    if (const auto busy = pipe_times(*entry.counters, entry.time)) {
      counted.push_back({entry.start.value_or(-1), entry.time, group, *busy});
    }
  }

  // A step can have parts in several files.
  void add_step(const Entry& entry) {
    std::optional<TimeRange>& known = steps[entry.step];
    if (!entry.start) return;
    const TimeRange part{*entry.start, *entry.start + entry.time};
    known = known ? TimeRange{std::min(known->begin, part.begin), std::max(known->end, part.end)}
                  : part;
  }
};

// The tasks that op_statistic counts.
std::uint64_t kernel_count(const std::vector<Group>& groups) {
  std::uint64_t count = 0;
  for (const Group& group : groups) count += is_communication(group.core) ? 0 : group.totals.count;
  return count;
}

class RunLoader {
 public:
  RunLoader(const Run& run, Detail detail, Profile& profile)
      : run_(run), detail_(detail), profile_(profile) {}

  Status load() {
    NPUKIT_ASSIGN(has_call_table_, read(FileKind::ApiStatistic));
    std::optional<FileKind> source;
    for (const FileKind kind : kTaskSources) {
      NPUKIT_ASSIGN(const bool found, read(kind));
      if (found) source = kind;
      std::erase_if(devices_, [](const auto& device) {
        return device.second.tasks.groups.empty() && device.second.op_totals.groups.empty();
      });
      if (!devices_.empty()) break;
      // A database and a timeline of one run have the same calls.
      has_call_table_ |= !calls_.groups.empty();
    }
    NPUKIT_TRY(read(FileKind::OpStatistic));
    if (devices_.empty()) {
      const std::string message = run_.name + " has no device tasks";
      run_.is_host_only ? profile_.notes.warn(message) : profile_.notes.missing(message);
    }
    if (!source && !devices_.empty()) {
      profile_.notes.warn(run_.name +
                          " has op_statistic but no table of tasks or timeline, so its kernels, "
                          "communication and idle time are unknown");
    }
    merge_unnamed_device();

    const bool has_op_types = source == FileKind::KernelDetails || source == FileKind::OpSummary ||
                              source == FileKind::TorchDatabase ||
                              source == FileKind::MsprofDatabase;
    for (auto& [key, entries] : devices_) add_rank(key, entries, has_op_types);
    if (devices_.size() == 1) read_listed_times(profile_.ranks.back());
    std::ranges::move(calls_.groups, std::back_inserter(profile_.host_calls));
    return {};
  }

 private:
  struct Key {
    std::string label;
    std::optional<int> device;

    auto operator<=>(const Key&) const = default;
  };

  // Says whether there was anything to read.
  Result<bool> read(FileKind kind) {
    const auto files = run_.files.find(kind);
    if (files == run_.files.end()) return false;
    bool any = false;
    for (const File& file : files->second) {
      latest_ = nullptr;
      const Status status = read_entries(file, detail_, profile_.notes,
                                         [&](const Entry& entry) { add(entry, file); });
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

  // These only add to the tasks, so a profile can do without them.
  void read_listed_times(Rank& rank) {
    for (const FileKind kind : {FileKind::CollectivesDatabase, FileKind::CollectivesJson}) {
      if (!run_.files.contains(kind) || !rank.listed_times.empty()) continue;
      const File& file = run_.files.at(kind).front();
      if (auto times = read_collective_times(file)) {
        rank.listed_times = std::move(*times);
        profile_.files.push_back(file.path);
      } else {
        profile_.notes.warn(times.error().message + "; its times of collectives are left out");
      }
    }
  }

  DeviceEntries& entries_of(const Process* process, const std::optional<int>& device) {
    if (latest_ == nullptr || latest_process_ != process || latest_device_ != device) [[unlikely]] {
      latest_ = &devices_[{process != nullptr ? process->label : "", device}];
      latest_process_ = process;
      latest_device_ = device;
      if (process != nullptr) latest_->rank = process->rank;
    }
    return *latest_;
  }

  void add(const Entry& entry, const File& file) {
    if (entry.content == Content::HostCalls) {
      if (!has_call_table_) calls_.add(entry);
      return;
    }
    if (entry.content == Content::ListedTime) {
      traced_times_[entry.process->label][std::string(entry.name)].push_back(
          {.wait = entry.time, .transit = entry.longest});
      return;
    }
    DeviceEntries& entries = entries_of(entry.process, entry.device ? entry.device : file.device);
    if (entry.content == Content::Tasks) {
      entries.add_task(entry);
    } else if (entry.content == Content::Steps) {
      entries.add_step(entry);
    } else {
      entries.op_totals.add(entry);
    }
  }

  // The tasks' file may name no device while the totals' does, or the reverse. They are the same
  // work, so it must count once.
  void merge_unnamed_device() {
    if (devices_.size() < 2 || !devices_.contains({})) return;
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
    devices_.erase(Key{});
  }

  void warn_of_unknown_cores(const Rank& rank) {
    for (const Group& group : rank.tasks) {
      const bool is_unstated = group.core == kUnknown || group.core == "Other";
      if (group.is_communication() || is_unstated || is_kernel(group.core)) continue;
      profile_.notes.warn(
          fmt::format("tasks of the unknown core type '{}' count as compute", excerpt(group.core)));
    }
  }

  [[nodiscard]] std::string name_of(const Key& key) const {
    std::string name = key.label.empty() ? run_.name : key.label;
    const auto second = std::next(devices_.lower_bound({key.label}));
    if (key.device && second != devices_.end() && second->first.label == key.label) {
      name += fmt::format(" device {}", *key.device);
    }
    return name;
  }

  void add_rank(const Key& key, DeviceEntries& entries, bool has_op_types) {
    Rank rank{.name = name_of(key),
              .rank = run_.rank ? run_.rank : entries.rank,
              .device = key.device,
              .tasks = std::move(entries.tasks.groups),
              .intervals = std::move(entries.intervals),
              .counted = std::move(entries.counted)};
    warn_of_unknown_cores(rank);
    const auto is_alike = [&](const auto& device) { return device.first.label == key.label; };
    if (traced_times_.contains(key.label) && std::ranges::count_if(devices_, is_alike) == 1) {
      rank.listed_times = std::move(traced_times_[key.label]);
    }
    const std::uint64_t listed = kernel_count(rank.tasks);
    const std::uint64_t counted = kernel_count(entries.op_totals.groups);
    if (has_op_types && listed < counted) {
      profile_.notes.missing(
          fmt::format("{}: op_statistic counts {} compute tasks and the table of tasks has {}, so "
                      "{} are missing",
                      rank.name, counted, listed, counted - listed));
    }
    if (!has_op_types || rank.tasks.empty()) rank.op_totals = std::move(entries.op_totals.groups);
    sort_by_start(rank.intervals);
    drop_repeated_collectives(rank);
    if (!rank.intervals.empty()) {
      rank.activity = measure_activity(rank.intervals, std::array{extent_of(rank.intervals)})[0];
    }
    set_steps(rank, entries.steps, profile_.notes);
    profile_.ranks.push_back(std::move(rank));
  }

  const Run& run_;
  Detail detail_;
  Profile& profile_;
  std::map<Key, DeviceEntries> devices_;
  DeviceEntries* latest_ = nullptr;  // While a file is read, with what it was found by.
  const Process* latest_process_ = nullptr;
  std::optional<int> latest_device_;
  std::map<std::string, ListedTimes> traced_times_;  // From our own trace, by label.
  Grouper calls_;
  bool has_call_table_ = false;
};

}  // namespace

std::string operator_of(const Group& group) {
  if (group.op_type != kUnknown) return group.op_type;
  const std::size_t serial = group.is_communication() ? group.name.find("__") : std::string::npos;
  return serial == std::string::npos ? group.name : group.name.substr(0, serial + 1);
}

Result<Profile> load_profile(const std::filesystem::path& path, Detail detail,
                             const std::string& encoding) {
  Profile profile;
  NPUKIT_ASSIGN(const std::vector<Run> runs, discover(path, encoding, profile.notes));
  for (const Run& run : runs) {
    if (run.files.size() == 1 && run.files.contains(FileKind::Spans)) continue;
    NPUKIT_TRY(RunLoader(run, detail, profile).load());
  }
  if (profile.files.empty()) {
    if (!profile.notes.warnings.empty()) {
      return fail(ErrorCode::NotFound, "{}", profile.notes.warnings.front());
    }
    return fail(ErrorCode::NotFound, "{} holds only the store's spans: use `npukit profile trace`",
                path.native());
  }
  profile.origin = kMaxTime;
  for (const Rank& rank : profile.ranks) {
    if (rank.activity)
      profile.origin = std::min(profile.origin, Nanoseconds{rank.intervals.front().start});
  }
  split_collectives(profile.ranks);
  return profile;
}

}  // namespace npukit::profile
