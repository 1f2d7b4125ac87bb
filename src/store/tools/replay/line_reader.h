// Reads a text file line by line, in bounded memory, however an editor or a shell saved it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "npukit/error.h"

namespace npukit::store {

// Lines come without a byte order mark or a newline. UTF-16 is narrowed to ASCII, with '?' for any
// other character. A compressed or binary file is InvalidArgument.
class LineReader {
 public:
  // Borrows the descriptor, which may be a pipe. `name` is for error messages.
  LineReader(int descriptor, std::string name, std::size_t max_line_bytes);

  // Nothing at the end of the file. The line is valid until the next call.
  Result<std::optional<std::string_view>> next();
  // Of the line that next() last returned, counting from 1.
  [[nodiscard]] std::size_t line_number() const { return line_number_; }

 private:
  enum class Encoding { Unknown, Utf8, Utf16Little, Utf16Big };

  Status read_more();
  Status detect_encoding();
  Status decode();

  int descriptor_;
  std::string name_;
  std::size_t max_line_bytes_;
  Encoding encoding_ = Encoding::Unknown;
  bool at_end_ = false;
  std::string raw_;   // Read, and not yet decoded.
  std::string text_;  // Decoded. The next line starts at `start_`.
  std::size_t start_ = 0;
  std::size_t line_number_ = 0;
};

}  // namespace npukit::store
