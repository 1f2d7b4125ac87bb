// Reading the tables of an SQLite file that nobody vouches for.
#pragma once

#include <sqlite3.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit::profile {

bool is_sqlite_file(const std::string& path);

// Valid only during the visit.
class SqliteRow {
 public:
  explicit SqliteRow(sqlite3_value** values) : values_(values) {}

  // Numbers that are stored as text count too. -1 for NULL, and for other text such as "N/A".
  [[nodiscard]] std::int64_t integer(int column) const {
    const std::int64_t number = sqlite3_value_int64(values_[column]);
    return number != 0 || is_number(column) ? number : -1;
  }
  [[nodiscard]] double real(int column) const { return sqlite3_value_double(values_[column]); }
  [[nodiscard]] std::string_view text(int column) const;

 private:
  [[nodiscard]] bool is_number(int column) const;

  sqlite3_value** values_;
};

// It never writes to the file, and runs nothing that the file defines: views and virtual tables
// count as absent. For one thread only.
class SqliteFile {
 public:
  using VisitRow = std::function<void(const SqliteRow&)>;

  static Result<SqliteFile> open(const std::string& path);

  // Without a column, it says whether the table is there.
  [[nodiscard]] bool has(const char* table, const char* column = nullptr) const;
  // A quick guess, for reserving memory. It is 0 only if the table is empty or absent.
  std::size_t likely_rows(const char* table);
  // Visits each row, or none if the table is absent. A column whose name ends in '?' reads as NULL
  // if it is absent. All names are ours, never the file's.
  Status scan(const char* table, const std::vector<std::string>& columns, const VisitRow& visit);

 private:
  struct Close {
    void operator()(sqlite3* connection) const { sqlite3_close(connection); }
  };

  explicit SqliteFile(std::string path) : path_(std::move(path)) {}
  Status run(const std::string& query);
  Status refuse_generated_columns(const char* table);

  std::string path_;
  std::unique_ptr<sqlite3, Close> connection_;
  std::uint64_t bytes_ = 0;
};

}  // namespace npukit::profile
