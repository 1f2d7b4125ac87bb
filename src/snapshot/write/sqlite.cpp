// MindStudio's tables.
#include <sqlite3.h>

#include <algorithm>
#include <ranges>
#include <variant>

#include "snapshot/write/formats.h"

namespace npukit::snapshot {
namespace {

constexpr std::size_t kMaxInlineText = 128 << 20;
constexpr int kCodedActions = 8;

struct SqlError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Cell = std::variant<std::int64_t, std::string_view>;

class Database {
 public:
  using Statement = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

  explicit Database(const std::string& path) {
    sqlite3* opened = nullptr;
    const int status = sqlite3_open_v2(path.c_str(), &opened,
                                       SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
    handle_.reset(opened);
    check(status);
  }

  void execute(const std::string& sql) {
    check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
  }

  // Gives the statement that adds a row.
  Statement create_table(std::string_view name, std::string_view columns) {
    execute(fmt::format("CREATE TABLE {} ({})", name, columns));
    std::string sql = fmt::format("INSERT INTO {} VALUES (?", name);
    for (const char c : columns) sql += c == ',' ? ",?" : "";
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(handle_.get(), (sql + ")").c_str(), -1, &prepared, nullptr));
    return {prepared, sqlite3_finalize};
  }

  void insert(const Statement& statement, std::initializer_list<Cell> row) {
    int column = 0;
    for (const Cell& cell : row) {
      const auto* text = std::get_if<std::string_view>(&cell);
      check(text ? sqlite3_bind_text64(statement.get(), ++column, text->data(), text->size(),
                                       SQLITE_STATIC, SQLITE_UTF8)
                 : sqlite3_bind_int64(statement.get(), ++column, std::get<std::int64_t>(cell)));
    }
    sqlite3_step(statement.get());
    check(sqlite3_reset(statement.get()));
  }

 private:
  void check(int status) {
    if (status != SQLITE_OK) throw SqlError(sqlite3_errmsg(handle_.get()));
  }

  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> handle_{nullptr, sqlite3_close};
};

class Exporter {
 public:
  Exporter(const std::string& path, const Subject& subject) : database_(path), subject_(subject) {}

  void run(bool inline_stacks) {
    // The file is thrown away on failure, so it needs no journal.
    database_.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN");
    write_stacks();
    const auto dictionary = database_.create_table(
        "dictionary", R"("table" TEXT, "column" TEXT, "key" TEXT, "value" TEXT)");
    for (const History& history : subject_.histories) {
      const std::string events = fmt::format("trace_entry_{}", history.device->device);
      const std::string blocks = fmt::format("block_{}", history.device->device);
      write_events(history, events, inline_stacks || text_bytes(history) <= kMaxInlineText);
      write_blocks(history, blocks);
      for (int code = 0; code < kCodedActions; ++code) {
        database_.insert(dictionary, {events, "action", code, name_of(static_cast<Action>(code))});
      }
      for (const int code : {-1, 0, 1})
        database_.insert(dictionary,
                         {blocks, "state", code, name_of(static_cast<BlockState>(code))});
    }
    database_.execute("COMMIT");
  }

 private:
  void write_stacks() {
    const Stacks& stacks = subject_.file.tables.stacks;
    const auto insert =
        database_.create_table("stack", "id INTEGER PRIMARY KEY, frame TEXT, callstack TEXT");
    for (StackId stack = 0; stack < stacks.size(); ++stack) {
      callstacks_.push_back(stacks.callstack(stack));
      database_.insert(insert, {stack, subject_.own.text(stack), callstacks_.back()});
    }
  }

  [[nodiscard]] std::size_t text_bytes(const History& history) const {
    std::size_t bytes = 0;
    for (const TraceEntry& event : history.device->trace_entries)
      bytes += callstacks_[event.frames].size();
    return bytes;
  }

  void write_events(const History& history, const std::string& name, bool inline_stacks) {
    const std::string table =
        inline_stacks ? name : fmt::format("event_{}", history.device->device);
    const auto insert = database_.create_table(
        table, fmt::format("id INTEGER PRIMARY KEY, action INTEGER, address INTEGER, size INTEGER, "
                           "stream INTEGER, "
                           "allocated INTEGER, active INTEGER, reserved INTEGER, {}",
                           inline_stacks ? "callstack TEXT" : "stackId INTEGER"));
    const auto add = [&](const TraceEntry& event, const Totals& totals) {
      const int code = static_cast<int>(event.action);
      database_.insert(
          insert,
          {event.idx, code < kCodedActions ? Cell(code) : Cell(event.action_name(history.tables())),
           event.addr, event.size, event.stream, totals.allocated, totals.active, totals.reserved,
           inline_stacks ? Cell(callstacks_[event.frames]) : Cell(event.frames)});
    };
    EventIndex older = 0;
    for (const auto& [segment, life] : history.segments) {
      if (life.born != kBeforeTrace) continue;
      add({.addr = segment.address,
           .size = segment.total_size,
           .stream = segment.stream,
           .idx = --older,
           .frames = segment.frames,
           .action = segment.is_expandable ? Action::SegmentMap : Action::SegmentAlloc},
          history.at_start);
    }
    subject_.for_each_event(history, add);
    if (inline_stacks) return;
    database_.execute(
        fmt::format("CREATE VIEW {} AS SELECT e.id AS id, action, address, size, stream, "
                    "allocated, active, reserved, "
                    "callstack FROM {} AS e LEFT JOIN stack ON stack.id = stackId",
                    name, table));
  }

  void write_blocks(const History& history, const std::string& name) {
    const auto insert = database_.create_table(
        name,
        "id INTEGER PRIMARY KEY, address INTEGER, size INTEGER, requestedSize INTEGER, state "
        "INTEGER, allocEventId INTEGER, freeEventId INTEGER");
    const auto add = [&](EventIndex id, const BlockLife& block) {
      // As in MindStudio, the state is the earliest that the trace shows.
      const BlockState state = block.free_requested == kBeforeTrace ? BlockState::ActivePendingFree
                                                                    : BlockState::ActiveAllocated;
      database_.insert(
          insert, {id, block.address, block.size, block.requested_size, static_cast<int>(state),
                   block.life.born, block.life.died == kAfterTrace ? -1 : block.life.died});
    };
    EventIndex older = 0;
    for (const BlockLife& block : history.blocks) {
      if (block.life.born == kBeforeTrace) add(--older, block);
    }
    for (EventIndex event = 0; event < history.end(); ++event) {
      const BlockLife* block = history.block_of(event);
      if (block != nullptr && block->life.born == event) add(event, *block);
    }
  }

  Database database_;
  const Subject& subject_;
  std::vector<std::string> callstacks_;
};

}  // namespace

Status write_sqlite(OutputFile& output, const Subject& subject, bool inline_stacks) {
  try {
    Exporter(output.temporary_path(), subject).run(inline_stacks);
    return {};
  } catch (const SqlError& error) {
    return fail(ErrorCode::System, "cannot write the database: {}", error.what());
  }
}

}  // namespace npukit::snapshot
