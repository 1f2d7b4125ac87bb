#include "profile/read/sqlite.h"

#include <exception>
#include <filesystem>
#include <fstream>

#include "base/errors.h"
#include "base/size.h"
#include "base/text.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

constexpr int kMaxValueBytes = 16 * kMiB;
// No row takes less of a file. More rows than that come only from pages that are linked twice.
constexpr std::uint64_t kMinRowBytes = 4;

std::uint64_t size_or_zero(const std::string& path) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  return error ? 0 : size;
}

std::string uri_of(const std::string& path) {
  std::string uri = "file:";
  for (const char c : path) uri += fmt::format("%{:02X}", static_cast<unsigned char>(c));
  return uri;
}

struct Scan {
  const SqliteFile::VisitRow& visit;
  std::uint64_t rows_left;
  std::exception_ptr thrown;
};

// An aggregate function gets a row's values in one call, which is quicker than a call for each.
void take_row(sqlite3_context* context, int /*count*/, sqlite3_value** values) {
  Scan& scan = *static_cast<Scan*>(sqlite3_user_data(context));
  if (scan.rows_left-- == 0) {
    sqlite3_result_error(context, "a table has more rows than the file can hold", -1);
    return;
  }
  try {
    scan.visit(SqliteRow(values));
  } catch (...) {  // It must not unwind through SQLite.
    scan.thrown = std::current_exception();
    sqlite3_result_error_code(context, SQLITE_ABORT);
  }
}

void end_rows(sqlite3_context* /*context*/) {}

}  // namespace

bool is_sqlite_file(const std::string& path) {
  constexpr std::string_view kMagic = "SQLite format 3";
  std::string head(kMagic.size(), '\0');
  std::ifstream(path).read(head.data(), std::ssize(head));
  return head == kMagic;
}

bool SqliteRow::is_number(int column) const {
  const int type = sqlite3_value_numeric_type(values_[column]);
  return type == SQLITE_INTEGER || type == SQLITE_FLOAT;
}

std::string_view SqliteRow::text(int column) const {
  const auto* const bytes = reinterpret_cast<const char*>(sqlite3_value_text(values_[column]));
  return {bytes, static_cast<std::size_t>(sqlite3_value_bytes(values_[column]))};
}

Result<SqliteFile> SqliteFile::open(const std::string& path) {
  std::error_code error;
  const std::string real = std::filesystem::canonical(path, error);
  if (error) return fail_errno(error.value(), "open " + path);
  SqliteFile file(path);
  file.bytes_ = size_or_zero(real);
  if (file.bytes_ == 0) return fail(ErrorCode::NotFound, "{} is empty", path);
  // An immutable file needs no lock and no files beside it, so it opens in a read-only folder. Only
  // one with changes in a log, as a viewer leaves while it has the file open, needs more.
  const std::uint64_t logged = size_or_zero(real + "-wal") + size_or_zero(real + "-journal");
  file.bytes_ += logged;
  sqlite3* connection = nullptr;
  const int status =
      sqlite3_open_v2((uri_of(real) + (logged == 0 ? "?immutable=1" : "")).c_str(), &connection,
                      SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  file.connection_.reset(connection);
  if (status != SQLITE_OK) {
    return fail_errno(sqlite3_system_errno(connection), "open " + path);
  }
  sqlite3_db_config(connection, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_drop_modules(connection, nullptr);
  sqlite3_limit(connection, SQLITE_LIMIT_LENGTH, kMaxValueBytes);
  sqlite3_busy_timeout(connection, 2000);
  // No page is read twice, and a small cache stays within the processor's own.
  NPUKIT_TRY(file.run(
      "PRAGMA cache_size = 16; PRAGMA cell_size_check = ON; SELECT count(*) FROM sqlite_master"));
  return file;
}

Status SqliteFile::run(const std::string& query) {
  const int status = sqlite3_exec(connection_.get(), query.c_str(), nullptr, nullptr, nullptr);
  if (status == SQLITE_OK) return {};
  if (status == SQLITE_TOOBIG) {
    return fail(ErrorCode::Corrupt, "{} has a value of over {}", path_,
                format_size(kMaxValueBytes));
  }
  return fail(ErrorCode::Corrupt, "{} {}: {}", path_,
              status == SQLITE_CORRUPT ? "is damaged or cut off" : "cannot be read",
              excerpt(sqlite3_errmsg(connection_.get())));
}

bool SqliteFile::has(const char* table, const char* column) const {
  return sqlite3_table_column_metadata(connection_.get(), "main", table, column, nullptr, nullptr,
                                       nullptr, nullptr, nullptr) == SQLITE_OK;
}

std::size_t SqliteFile::likely_rows(const char* table) {
  constexpr std::uint64_t kUsualRowBytes = 16;
  if (!has(table) || !refuse_generated_columns(table)) return 0;
  std::uint64_t rows = 0;
  const auto take = [](void* count, int /*columns*/, char** cells, char** /*titles*/) {
    const auto last = parse_integer<std::uint64_t>(cells[0] != nullptr ? cells[0] : "");
    *static_cast<std::uint64_t*>(count) = std::max<std::uint64_t>(last.value_or(0), 1);
    return 0;
  };
  const std::string query =
      fmt::format("SELECT rowid + 1 FROM {} ORDER BY rowid DESC LIMIT 1", table);
  sqlite3_exec(connection_.get(), query.c_str(), take, &rows, nullptr);
  return std::min(rows, bytes_ / kUsualRowBytes);
}

// A generated column is an expression of the file's, which may take any time for each row.
Status SqliteFile::refuse_generated_columns(const char* table) {
  bool found = false;
  const auto check = [](void* flag, int count, char** cells, char** /*titles*/) {
    *static_cast<bool*>(flag) |= std::string_view(cells[count - 1]) != "0";
    return 0;
  };
  sqlite3_exec(connection_.get(), fmt::format("PRAGMA table_xinfo({})", table).c_str(), check,
               &found, nullptr);
  if (!found) return {};
  return fail(ErrorCode::Corrupt,
              "{}: the table {} has a generated column, which no profiler writes", path_, table);
}

Status SqliteFile::scan(const char* table, const std::vector<std::string>& columns,
                        const VisitRow& visit) {
  if (!has(table)) return {};
  NPUKIT_TRY(refuse_generated_columns(table));
  std::string list;
  for (std::string column : columns) {
    const bool is_optional = column.ends_with('?');
    if (is_optional) column.pop_back();
    const bool is_there = has(table, column.c_str());
    if (!is_there && !is_optional) {
      return fail(ErrorCode::Corrupt, "{}: the table {} has no column {}", path_, table, column);
    }
    list += (list.empty() ? "" : ", ") + (is_there ? column : "NULL");
  }
  Scan state{visit, bytes_ / kMinRowBytes};
  sqlite3_create_function(connection_.get(), "take_row", -1, SQLITE_UTF8 | SQLITE_DIRECTONLY,
                          &state, nullptr, take_row, end_rows);
  Status status = run(fmt::format("SELECT take_row({}) FROM {} NOT INDEXED", list, table));
  if (state.thrown) std::rethrow_exception(state.thrown);
  return status;
}

}  // namespace npukit::profile
