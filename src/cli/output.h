// Printing for people and for programs.
#pragma once

#include <chrono>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace npukit::cli {

using Json = nlohmann::ordered_json;

// Bytes that are not UTF-8 become U+FFFD.
void print_json(const Json& object);

// Control characters and backslashes as \xNN, so that a key cannot drive the terminal.
std::string printable(std::string_view text);

// Columns as wide as their longest cell.
std::string format_table(const std::vector<std::vector<std::string>>& rows);
void print_table(const std::vector<std::vector<std::string>>& rows);

// A line on stderr, only if that is a terminal. The destructor erases it.
class Progress {
 public:
  Progress(std::string label, std::size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(std::size_t done);

 private:
  std::string label_;
  std::size_t total_;
  bool on_terminal_;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace npukit::cli
