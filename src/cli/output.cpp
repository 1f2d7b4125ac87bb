#include "cli/output.h"

#include <fmt/core.h>

#include <algorithm>

namespace npukit::cli {

std::string json_line(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

void print_json(const Json& object) { fmt::print("{}", json_line(object)); }

std::string format_table(const Table& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      table += fmt::format("{:{}}  ", row[i], widths[i]);
    }
    (table += row.back()) += '\n';
  }
  return table;
}

void print_table(const Table& rows) { fmt::print("{}", format_table(rows)); }

void print_left_out(std::size_t rows) {
  if (rows > 0) fmt::print("and {} more (see --limit)\n", rows);
}

}  // namespace npukit::cli
