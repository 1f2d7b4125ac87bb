#include "profile/read/database.h"

#include <bit>
#include <deque>
#include <future>
#include <set>

#include "base/errors.h"
#include "profile/read/counters.h"
#include "profile/read/database_host.h"
#include "profile/read/sqlite.h"
#include "profile/read/step_marks.h"
#include "profile/read/task_kinds.h"

namespace npukit::profile {
namespace {

// Each table is read once from end to end, and they are joined here. SQLite's own joins search a
// tree for each row, and take several times as long.
class DatabaseReader {
 public:
  DatabaseReader(std::string path, SqliteFile file, Detail detail, const Visit& visit)
      : path_(std::move(path)), file_(std::move(file)), detail_(detail), visit_(visit) {}

  Status read(Notes& notes) {
    if (!file_.has("STRING_IDS")) {
      return fail(ErrorCode::InvalidArgument,
                  "{} is a database with no table STRING_IDS, so it holds no profile: name "
                  "ascend_pytorch_profiler_RANK.db, msprof_TIME.db or their folder",
                  path_);
    }
    if (file_.has("COMPUTE_TASK_INFO") && !file_.has("TASK")) {
      notes.missing(path_ + " has no table TASK, so its kernels are missing");
    }
    NPUKIT_TRY(read_rank_and_steps());
    auto host_tables = std::async(read_host_tables, path_, !steps_.empty());
    NPUKIT_TRY(read_texts());
    NPUKIT_TRY(read_kernels());
    if (detail_ >= Detail::Counters) NPUKIT_TRY(read_counters());
    NPUKIT_TRY(read_collectives());
    NPUKIT_TRY(visit_kernels());
    visit_collectives();
    NPUKIT_ASSIGN(HostTables host, host_tables.get());
    NPUKIT_TRY(visit_host_calls(host));
    visit_steps(host);
    if (untimed_ != 0) {
      notes.missing(
          fmt::format("{}: left out {} tasks that have no valid start and end", path_, untimed_));
    }
    return {};
  }

 private:
  using Text = std::uint32_t;  // An index into `texts_`.

  struct Kernel {
    Text name;
    Text op_type;
    Text core;
    Text shapes;
  };

  // A kernel of a graph has a set of rows for each time that it ran.
  struct CounterSums {
    Counters sums;
    std::uint32_t rows = 0;
    std::uint32_t seen = 0;  // A bit for each counter.
  };

  struct CollectiveRow {
    Text name;
    Text op_type;
    Nanoseconds start;
    Nanoseconds end;
    std::int64_t connection;
    std::int64_t device;
  };

  Status read_rank_and_steps() {
    std::set<std::int64_t> ranks;
    NPUKIT_TRY(file_.scan("RANK_DEVICE_MAP", {"rankId?"},
                          [&](const SqliteRow& row) { ranks.insert(row.integer(0)); }));
    if (ranks.size() == 1 && *ranks.begin() >= 0) process_.rank = *ranks.begin();
    return file_.scan("STEP_TIME", {"id", "startNs", "endNs"}, [&](const SqliteRow& row) {
      steps_.add_step(row.integer(0), row.integer(1), std::min(row.integer(2), kMaxTime));
    });
  }

  Status read_texts() {
    NPUKIT_TRY(file_.scan("STRING_IDS", {"id", "value"}, [&](const SqliteRow& row) {
      text_ids_.add(row.integer(0), static_cast<Text>(texts_.size()));
      texts_.emplace_back(row.text(1));
    }));
    text_ids_.sort();
    return {};
  }

  Text text_of(std::int64_t id) {
    const Text* const text = text_ids_.find(id);
    return text == nullptr ? 0 : *text;
  }

  Status read_kernels() {
    const bool with_shapes = detail_ >= Detail::Shapes;
    for (const char* table : {"COMPUTE_TASK_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO"}) {
      NPUKIT_TRY(file_.scan(
          table,
          {"globalTaskId", "name", "opType?", "taskType?", with_shapes ? "inputShapes?" : "?"},
          [&](const SqliteRow& row) {
            kernels_.add(row.integer(0),
                         {text_of(row.integer(1)), text_of(row.integer(2)), text_of(row.integer(3)),
                          with_shapes ? text_of(row.integer(4)) : 0});
          }));
    }
    kernels_.sort();
    return {};
  }

  Status read_counters() {
    if (!file_.has("TASK_PMU_INFO")) return {};
    std::vector<std::optional<Counter>> named;
    named.reserve(texts_.size());
    for (const std::string& text : texts_) named.push_back(counter_named(text));
    for (const auto& [id, kernel] : kernels_.items()) counters_.add(id, {});
    return file_.scan(
        "TASK_PMU_INFO", {"globalTaskId", "name", "value"}, [&](const SqliteRow& row) {
          const auto& counter = named[text_of(row.integer(1))];
          CounterSums* const task = counter ? counters_.find(row.integer(0)) : nullptr;
          if (task == nullptr) return;
          task->sums[*counter] += static_cast<float>(row.real(2));
          task->seen |= 1U << counter->index();
          ++task->rows;
        });
  }

  Counters counters_of(std::int64_t id) {
    const CounterSums* const task = counters_.find(id);
    if (task == nullptr || task->rows == 0) return {};
    Counters mean = task->sums;
    const float runs =
        static_cast<float>(task->rows) / static_cast<float>(std::popcount(task->seen));
    for (float& value : mean.values) value /= runs;
    return mean;
  }

  Status read_collectives() {
    NPUKIT_TRY(file_.scan(
        "COMMUNICATION_OP", {"opName", "opType?", "startNs", "endNs", "connectionId?", "deviceId?"},
        [&](const SqliteRow& row) {
          collectives_.push_back({text_of(row.integer(0)), text_of(row.integer(1)), row.integer(2),
                                  row.integer(3), row.integer(4), row.integer(5)});
          if (row.integer(5) < 0) collective_devices_.add(row.integer(4), -1);
        }));
    collective_devices_.sort();
    return {};
  }

  // False if the times are not valid.
  bool place(Entry& task, Nanoseconds start, Nanoseconds end, std::int64_t device) {
    if (start < 0 || end < start || end > kMaxTime) {
      ++untimed_;
      return false;
    }
    task.start = start;
    task.time = task.longest = end - start;
    const auto number =
        device >= 0 && device <= INT32_MAX ? std::optional<int>(device) : std::nullopt;
    if (number != task.device || devices_.empty()) devices_.insert(number);
    task.device = number;
    return true;
  }

  Status visit_kernels() {
    constexpr std::int64_t kNoGraph = UINT32_MAX;
    const bool with_streams = detail_ >= Detail::Shapes;
    Counters counters;
    std::string stream;
    Entry task{.process = &process_, .counters = counters_.items().empty() ? nullptr : &counters};
    return file_.scan(
        "TASK",
        {"startNs", "endNs", "deviceId?", "connectionId?", "globalTaskId",
         steps_.empty() ? "?" : "modelId?", with_streams ? "streamId?" : "?"},
        [&](const SqliteRow& row) {
          const std::int64_t device = row.integer(2);
          const std::int64_t connection = row.integer(3);
          if (std::int64_t* const found = collective_devices_.find(connection)) *found = device;
          const Kernel* const kernel = kernels_.find(row.integer(4));
          if (kernel == nullptr || !place(task, row.integer(0), row.integer(1), device)) return;
          task.name = texts_[kernel->name];
          task.op_type = texts_[kernel->op_type];
          task.core = texts_[kernel->core];
          task.shapes = texts_[kernel->shapes];
          // The parts of a collective are left out, as they are of op_summary.
          if (is_communication(task.core) &&
              role_of(task.core, task.name, task.op_type) != Role::CollectiveKernel) {
            return;
          }
          if (with_streams) task.stream = row.text(6);
          if (task.counters != nullptr) counters = counters_of(row.integer(4));
          visit_(task);
          if (steps_.empty()) return;
          // A graph's tasks lead back to its capture, and not to the step that replays them.
          const std::int64_t graph = row.integer(5);
          if (graph < 0 || graph == kNoGraph) launched_.emplace_back(connection, *task.start);
        });
  }

  void visit_collectives() {
    const std::int64_t only_device = devices_.size() == 1 ? devices_.begin()->value_or(-1) : -1;
    Entry task{.core = "COMMUNICATION", .process = &process_};
    for (const CollectiveRow& row : collectives_) {
      std::int64_t device = row.device >= 0 ? row.device : only_device;
      if (device < 0) device = *collective_devices_.find(row.connection);
      if (!place(task, row.start, row.end, device)) continue;
      task.name = texts_[row.name];
      task.op_type = texts_[row.op_type];
      visit_(task);
      launched_.emplace_back(row.connection, row.start);
    }
  }

  Status visit_host_calls(const HostTables& host) {
    std::map<std::int64_t, std::string> levels;
    NPUKIT_TRY(file_.scan("ENUM_API_TYPE", {"id", "name"},
                          [&](const SqliteRow& row) { levels[row.integer(0)] = row.text(1); }));
    for (const auto& [ids, calls] : host.calls) {
      visit_({.content = Content::HostCalls,
              .name = texts_[text_of(ids.second)],
              .core = levels[ids.first],
              .time = calls.time,
              .longest = calls.longest,
              .count = calls.count});
    }
    return {};
  }

  void visit_steps(HostTables& host) {
    for (const auto& [connection, start] : launched_) {
      const Nanoseconds* launch = host.torch_launches.find(connection);
      if (launch == nullptr) launch = host.cann_launches.find(connection);
      if (launch != nullptr) steps_.add_launch(*launch, start);
    }
    for (const std::optional<int>& device : devices_) steps_.visit_all(&process_, device, visit_);
  }

  std::string path_;
  SqliteFile file_;
  Detail detail_;
  const Visit& visit_;
  Process process_;
  HostSteps steps_;
  std::vector<std::string> texts_{""};  // The first stands for any that is missing.
  IdMap<Text> text_ids_;
  IdMap<Kernel> kernels_;  // These two are by global task id.
  IdMap<CounterSums> counters_;
  std::vector<CollectiveRow> collectives_;
  IdMap<std::int64_t> collective_devices_;                     // By connection id.
  std::deque<std::pair<std::int64_t, Nanoseconds>> launched_;  // Connection ids and starts.
  std::set<std::optional<int>> devices_;
  std::size_t untimed_ = 0;
};

}  // namespace

Status read_database(const std::string& path, Detail detail, Notes& notes, const Visit& visit) {
  NPUKIT_ASSIGN(SqliteFile file, SqliteFile::open(path));
  return DatabaseReader(path, std::move(file), detail, visit).read(notes);
}

}  // namespace npukit::profile
