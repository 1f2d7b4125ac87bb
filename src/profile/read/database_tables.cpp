#include "profile/read/database_tables.h"

#include <bit>

#include "base/errors.h"
#include "profile/read/sqlite.h"

namespace npukit::profile {
namespace {

std::int32_t small_number(const SqliteRow& row, int column) {
  const std::int64_t number = row.integer(column);
  return number >= 0 && number <= INT32_MAX ? static_cast<std::int32_t>(number) : -1;
}

Status read_texts(SqliteFile& file, OperatorTables& tables) {
  const auto add = [&](const SqliteRow& row) {
    tables.text_ids.add(row.integer(0), static_cast<OperatorTables::Text>(tables.texts.size()));
    tables.texts.emplace_back(row.text(1));
  };
  return file.scan("STRING_IDS", {"id", "value"}, add).map([&] { tables.text_ids.sort(); });
}

Status read_kernels(SqliteFile& file, bool with_shapes, OperatorTables& tables) {
  std::vector<std::string> columns{"globalTaskId", "name", "opType?", "taskType?"};
  if (with_shapes) columns.emplace_back("inputShapes?");
  const auto add = [&](const SqliteRow& row) {
    const auto text = [&](int column) { return tables.text_of(row.integer(column)); };
    tables.kernels.add(row.integer(0), {text(1), text(2), text(3), with_shapes ? text(4) : 0});
  };
  tables.kernels.reserve(file.likely_rows("COMPUTE_TASK_INFO"));
  NPUKIT_TRY(file.scan("COMPUTE_TASK_INFO", columns, add));
  NPUKIT_TRY(file.scan("COMMUNICATION_SCHEDULE_TASK_INFO", columns, add));
  tables.kernels.sort();
  return {};
}

// A kernel of a graph has a set of rows for each time that it ran, so this takes their mean.
Status read_counters(SqliteFile& file, OperatorTables& tables) {
  struct Sums {
    Counters counters;
    std::uint32_t rows = 0;
    std::uint32_t seen = 0;  // A bit for each counter.
  };
  if (!file.has("TASK_PMU_INFO")) return {};
  std::vector<std::optional<Counter>> named(tables.texts.size());
  std::ranges::transform(tables.texts, named.begin(), counter_named);
  IdMap<Sums> tasks;
  for (const auto& [id, kernel] : tables.kernels.items()) tasks.add(id, {});
  const auto add = [&](const SqliteRow& row) {
    const auto& counter = named[tables.text_of(row.integer(1))];
    Sums* const task = counter ? tasks.find(row.integer(0)) : nullptr;
    if (task == nullptr) return;
    task->counters[*counter] += static_cast<float>(std::clamp(row.real(2), 0.0, 1e18));
    task->seen |= 1U << counter->index();
    ++task->rows;
  };
  NPUKIT_TRY(file.scan("TASK_PMU_INFO", {"globalTaskId", "name", "value"}, add));
  for (auto [id, task] : tasks.items()) {
    if (task.rows == 0) continue;
    const float runs = static_cast<float>(task.rows) / static_cast<float>(std::popcount(task.seen));
    for (float& value : task.counters.values) value /= runs;
    tables.counters.add(id, task.counters);
  }
  return {};
}

Status read_collectives(SqliteFile& file, OperatorTables& tables) {
  const auto add = [&](const SqliteRow& row) {
    tables.collectives.push_back(
        {tables.text_of(row.integer(0)),
         tables.text_of(row.integer(1)),
         {row.integer(2), row.integer(3), -1, row.integer(4), small_number(row, 5), -1}});
  };
  return file.scan("COMMUNICATION_OP",
                   {"opName", "opType?", "startNs", "endNs", "connectionId?", "deviceId?"}, add);
}

}  // namespace

Result<std::deque<TaskRow>> read_task_rows(const std::string& path, Detail detail) {
  NPUKIT_ASSIGN(SqliteFile file, SqliteFile::open(path));
  const bool with_streams = detail >= Detail::Shapes;
  std::vector<std::string> columns{"startNs", "endNs", "globalTaskId", "connectionId?",
                                   "deviceId?"};
  if (with_streams) columns.emplace_back("streamId?");
  std::deque<TaskRow> tasks;
  const auto add = [&](const SqliteRow& row) {
    tasks.push_back({row.integer(0), row.integer(1), row.integer(2), row.integer(3),
                     small_number(row, 4), with_streams ? small_number(row, 5) : -1});
  };
  NPUKIT_TRY(file.scan("TASK", columns, add));
  return tasks;
}

Result<OperatorTables> read_operator_tables(const std::string& path, Detail detail) {
  NPUKIT_ASSIGN(SqliteFile file, SqliteFile::open(path));
  OperatorTables tables;
  NPUKIT_TRY(read_texts(file, tables));
  NPUKIT_TRY(read_kernels(file, detail >= Detail::Shapes, tables));
  if (detail >= Detail::Counters) NPUKIT_TRY(read_counters(file, tables));
  NPUKIT_TRY(read_collectives(file, tables));
  return tables;
}

Result<CannCalls> read_cann_calls(const std::string& path, bool with_launches) {
  NPUKIT_ASSIGN(SqliteFile file, SqliteFile::open(path));
  CannCalls calls;
  std::vector<std::string> columns{"startNs", "endNs", "name", "type?"};
  if (with_launches) {
    columns.emplace_back("connectionId?");
    calls.launches.reserve(file.likely_rows("CANN_API"));
  }
  const auto add = [&](const SqliteRow& row) {
    const Nanoseconds start = row.integer(0);
    const Nanoseconds end = row.integer(1);
    if (start < 0 || end < start || end > kMaxTime) return;
    CannCalls::Sum& sum = calls.sums[{row.integer(2), row.integer(3)}];
    ++sum.count;
    sum.time = std::min(sum.time + (end - start), kMaxTime);
    sum.longest = std::max(sum.longest, end - start);
    if (with_launches) calls.launches.add(row.integer(4), start);
  };
  NPUKIT_TRY(file.scan("CANN_API", columns, add));
  calls.launches.sort();
  return calls;
}

// PyTorch's calls have ids of their own, each of which stands for one or more of CANN's.
Result<Launches> read_torch_launches(const std::string& path) {
  NPUKIT_ASSIGN(SqliteFile file, SqliteFile::open(path));
  Launches calls;
  Launches launches;
  calls.reserve(file.likely_rows("CONNECTION_IDS"));
  launches.reserve(file.likely_rows("CONNECTION_IDS"));
  const auto add_call = [&](const SqliteRow& row) {
    const std::int64_t id = row.integer(1);
    if (id >= 0) calls.add(id, row.integer(0));
  };
  const auto add_launch = [&](const SqliteRow& row) {
    if (const Nanoseconds* const start = calls.find(row.integer(0)))
      launches.add(row.integer(1), *start);
  };
  NPUKIT_TRY(file.scan("PYTORCH_API", {"startNs", "connectionId?"}, add_call));
  calls.sort();
  NPUKIT_TRY(file.scan("CONNECTION_IDS", {"id", "connectionId"}, add_launch));
  launches.sort();
  return launches;
}

}  // namespace npukit::profile
