// Reads a text file line by line, in bounded memory, however an editor or a shell saved it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/text_reader.h"

namespace npukit::store {

// Lines come as UTF-8, without a newline. Gzip is inflated. A file that is compressed in another
// way, or binary, is InvalidArgument.
class LineReader {
 public:
  // Borrows the descriptor, which may be a pipe. `name` is for error messages.
  LineReader(int descriptor, const std::string& name, std::size_t max_line_bytes,
             const std::string& encoding = {});

  // Nothing at the end of the file. The line is valid until the next call.
  Result<std::optional<std::string_view>> next();
  // Of the line that next() last returned, counting from 1.
  [[nodiscard]] std::size_t line_number() const { return line_number_; }

 private:
  TextReader reader_;
  std::size_t max_line_bytes_;
  std::string text_;  // The next line starts at `start_`.
  std::size_t start_ = 0;
  std::size_t line_number_ = 0;
};

}  // namespace npukit::store
