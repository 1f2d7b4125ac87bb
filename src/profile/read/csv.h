// A streaming CSV reader. It splits only the leading cells of a row, and just counts the others.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/size.h"
#include "profile/read/text_input.h"

namespace npukit::profile {

class CsvReader {
 public:
  static constexpr std::size_t kMaxRowBytes = 16 * kMiB;

  static Result<CsvReader> open(const File& file);

  // Whatever follows the current row, as far as it is in memory: at first, 256 KiB.
  [[nodiscard]] std::string_view ahead() const { return {&buffer_[next_], size_ - next_}; }
  // Takes the next line as it is, quotes or none.
  void skip_line();
  // Rows from here on have `separator` between cells, and cell() may be asked for the first
  // `cells`.
  void configure(char separator, std::size_t cells);

  // False at the end.
  Result<bool> next_row();
  // The same, more cheaply, but also false where the file must be read.
  bool next_row_in_memory() { return next_ < size_ && scan_row(); }
  // Visits the rows that are in memory, and then goes back.
  void preview(const std::function<void()>& visit);

  // Without quotes and surrounding space; empty if the row is shorter. Valid until the next row.
  [[nodiscard]] std::string_view cell(std::size_t index) {
    if (index >= cell_count_) return {};
    const std::size_t start = cell_starts_[index];
    const auto text = without_space({&buffer_[start], cell_starts_[index + 1] - 1 - start});
    return text.starts_with('"') ? unquoted(text, index) : text;
  }
  [[nodiscard]] std::size_t cell_count() const { return cell_count_; }
  [[nodiscard]] std::string_view row() const { return {&buffer_[row_], row_end_ - row_}; }
  [[nodiscard]] std::size_t line() const { return line_; }
  // Only the last row can lack its line end.
  [[nodiscard]] bool row_is_ended() const { return row_end_ < size_; }
  [[nodiscard]] bool ends_in_quotes() const { return in_quotes_; }
  // As for TextReader.
  [[nodiscard]] Status check_last_character() const { return input_.check_last_character(); }

 private:
  // As trim(), which is too slow for every cell.
  static std::string_view without_space(std::string_view text) {
    const auto is_space = [](char c) { return static_cast<unsigned char>(c) <= ' '; };
    while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    return text;
  }

  explicit CsvReader(TextReader input);
  std::string_view unquoted(std::string_view text, std::size_t index);
  Status refill();
  // False if the row goes on beyond the buffer.
  bool scan_row();
  template <typename Block>
  bool scan_row_by();
  void end_row_at(std::size_t end);

  TextReader input_;
  std::vector<char> buffer_;  // Has a block of zeros after `size_`.
  std::size_t size_ = 0;
  std::size_t row_ = 0;
  std::size_t row_end_ = 0;
  std::size_t next_ = 0;
  std::size_t line_ = 0;
  char separator_ = ',';
  bool in_quotes_ = false;
  std::size_t cell_count_ = 0;
  std::vector<std::size_t> cell_starts_{0};  // Of the cells wanted, and of the one after them.
  std::vector<std::string> unescaped_;
};

}  // namespace npukit::profile
