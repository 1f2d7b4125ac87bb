// A command's result, as JSON or as tables.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cli/messages.h"

namespace npukit::cli {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// Bytes that are not UTF-8 become U+FFFD.
std::string json_line(const Json& object);
void print_json(const Json& object);

// Columns as wide as their longest cell.
std::string format_table(const Table& rows);
void print_table(const Table& rows);
// Ends a list from which --limit cut that many rows, if it cut any.
void print_left_out(std::size_t rows);

}  // namespace npukit::cli
