#include "profile/read/database.h"

#include <future>
#include <set>

#include "base/errors.h"
#include "profile/read/database_tables.h"
#include "profile/read/sqlite.h"
#include "profile/read/step_marks.h"
#include "profile/read/task_kinds.h"

namespace npukit::profile {
namespace {

// It replaces the id of a task that was found to be no kernel.
constexpr std::int64_t kNoKernel = INT64_MIN;

bool has_times(const TaskRow& row) {
  return row.start >= 0 && row.start <= row.end && row.end <= kMaxTime;
}

// Each table is read once from end to end, and they are joined here. SQLite's own joins search a
// tree for each row, and use one thread.
class DatabaseReader {
 public:
  DatabaseReader(std::string path, SqliteFile file, const Visit& visit)
      : path_(std::move(path)), file_(std::move(file)), visit_(visit) {}

  Status read(Detail detail, Notes& notes) {
    if (!file_.has("STRING_IDS")) {
      return fail(ErrorCode::InvalidArgument,
                  "{} is a database with no table STRING_IDS, so it holds no profile: name "
                  "ascend_pytorch_profiler_RANK.db, msprof_TIME.db or their folder",
                  path_);
    }
    NPUKIT_TRY(read_rank_and_steps());
    const bool by_torch = !steps_.empty() && file_.likely_rows("CONNECTION_IDS") != 0;
    auto operators = std::async(read_operator_tables, path_, detail);
    auto cann = std::async(read_cann_calls, path_, !steps_.empty() && !by_torch);
    auto torch =
        by_torch ? std::async(read_torch_launches, path_) : std::future<Result<Launches>>();
    NPUKIT_ASSIGN(tasks_, read_task_rows(path_, detail));
    NPUKIT_ASSIGN(tables_, operators.get());
    visit_kernels();
    visit_collectives();
    NPUKIT_ASSIGN(CannCalls calls, cann.get());
    NPUKIT_TRY(visit_host_calls(calls));
    NPUKIT_ASSIGN(Launches launches,
                  by_torch ? torch.get() : Result<Launches>(std::move(calls.launches)));
    NPUKIT_TRY(visit_steps(launches));

    if (tasks_.empty() && !tables_.kernels.items().empty()) {
      notes.missing(path_ + " has nothing in its table TASK, so its kernels are missing");
    }
    if (untimed_ != 0) {
      notes.missing(
          fmt::format("{}: left out {} tasks that have no valid start and end", path_, untimed_));
    }
    return {};
  }

 private:
  Status read_rank_and_steps() {
    std::set<std::int64_t> ranks;
    const auto add_rank = [&](const SqliteRow& row) { ranks.insert(row.integer(0)); };
    NPUKIT_TRY(file_.scan("RANK_DEVICE_MAP", {"rankId?"}, add_rank));
    if (ranks.size() == 1 && *ranks.begin() >= 0) process_.rank = *ranks.begin();
    return file_.scan("STEP_TIME", {"id", "startNs", "endNs"}, [&](const SqliteRow& row) {
      steps_.add_step(row.integer(0), row.integer(1), std::min(row.integer(2), kMaxTime));
    });
  }

  void visit_task(Entry& task, const TaskRow& row) {
    if (!has_times(row)) {
      ++untimed_;
      return;
    }
    const auto device = row.device >= 0 ? std::optional(row.device) : std::nullopt;
    if (device != task.device || !task.start) devices_.insert(device);
    task.device = device;
    task.start = row.start;
    task.time = task.longest = row.end - row.start;
    visit_(task);
  }

  void visit_kernels() {
    const std::vector<std::string>& texts = tables_.texts;
    Entry task{.process = &process_};
    std::string stream;
    for (TaskRow& row : tasks_) {
      const OperatorTables::Kernel* const kernel = tables_.kernels.find(row.id);
      if (kernel == nullptr) {
        row.id = kNoKernel;
        continue;
      }
      task.name = texts[kernel->name];
      task.op_type = texts[kernel->op_type];
      task.core = texts[kernel->core];
      task.shapes = texts[kernel->shapes];
      // The parts of a collective are left out, as they are of op_summary.
      if (is_communication(task.core) &&
          role_of(task.core, task.name, task.op_type) != Role::CollectiveKernel)
        continue;
      task.stream = row.stream < 0 ? std::string_view() : (stream = std::to_string(row.stream));
      task.counters = tables_.counters.find(row.id);
      visit_task(task, row);
    }
  }

  // A collective's device is that of any task of its connection.
  void find_devices_of_collectives() {
    IdMap<std::int32_t> devices;
    for (const auto& collective : tables_.collectives) {
      if (collective.row.device < 0) devices.add(collective.row.connection, -1);
    }
    devices.sort();
    for (const TaskRow& row : tasks_) {
      if (row.id != kNoKernel && devices_.size() == 1) continue;
      if (std::int32_t* const device = devices.find(row.connection)) *device = row.device;
    }
    const std::int32_t only = devices_.size() == 1 ? devices_.begin()->value_or(-1) : -1;
    for (auto& [name, op_type, row] : tables_.collectives) {
      if (row.device < 0) row.device = *devices.find(row.connection);
      if (row.device < 0) row.device = only;
    }
  }

  void visit_collectives() {
    find_devices_of_collectives();
    Entry task{.core = "COMMUNICATION", .process = &process_};
    for (const auto& [name, op_type, row] : tables_.collectives) {
      task.name = tables_.texts[name];
      task.op_type = tables_.texts[op_type];
      visit_task(task, row);
    }
  }

  Status visit_host_calls(const CannCalls& calls) {
    std::map<std::int64_t, std::string> levels;
    const auto add_level = [&](const SqliteRow& row) { levels[row.integer(0)] = row.text(1); };
    NPUKIT_TRY(file_.scan("ENUM_API_TYPE", {"id", "name"}, add_level));
    for (const auto& [ids, sum] : calls.sums) {
      visit_({.content = Content::HostCalls,
              .name = tables_.texts[tables_.text_of(ids.first)],
              .core = levels[ids.second],
              .time = sum.time,
              .longest = sum.longest,
              .count = sum.count});
    }
    return {};
  }

  Status visit_steps(Launches& launches) {
    if (steps_.empty()) return {};
    const auto add = [&](const TaskRow& row) {
      const Nanoseconds* const launch =
          row.connection < 0 ? nullptr : launches.find(row.connection);
      if (launch != nullptr && has_times(row)) steps_.add_launch(*launch, row.start);
    };
    for (const TaskRow& row : tasks_) {
      if (row.id != kNoKernel) add(row);
    }
    for (const auto& collective : tables_.collectives) add(collective.row);
    return steps_.visit_all(path_, process_, devices_, visit_);
  }

  std::string path_;
  SqliteFile file_;
  const Visit& visit_;
  Process process_;
  HostSteps steps_;
  std::deque<TaskRow> tasks_;
  OperatorTables tables_;
  std::set<std::optional<int>> devices_;
  std::size_t untimed_ = 0;
};

}  // namespace

Status read_database(const std::string& path, Detail detail, Notes& notes, const Visit& visit) {
  NPUKIT_ASSIGN(SqliteFile file, SqliteFile::open(path));
  return DatabaseReader(path, std::move(file), visit).read(detail, notes);
}

}  // namespace npukit::profile
