// Text files in the encodings that spreadsheets and editors save.
#pragma once

#include <iconv.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"
#include "npukit/error.h"

namespace npukit::profile {

struct CloseConverter {
  void operator()(void* converter) const { iconv_close(converter); }
};
using Converter = std::unique_ptr<void, CloseConverter>;

// Streams a file without its byte-order mark. UTF-16 and UTF-32 come out as UTF-8. Other encodings
// come out as they are, since their punctuation is ASCII's: see to_utf8().
class TextInput {
 public:
  // Refuses archives and workbooks by name.
  static Result<TextInput> open(const std::string& path);

  // Fills all but a few bytes of `buffer`, unless the file ends.
  Result<std::size_t> read(std::span<char> buffer);
  [[nodiscard]] bool at_end() const { return at_end_; }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  TextInput(std::string path, FileDescriptor file)
      : path_(std::move(path)), file_(std::move(file)) {}
  Result<std::size_t> read_raw(std::span<char> buffer);
  Result<std::size_t> read_converted(std::span<char> buffer);
  // Says whether the file had more.
  Result<bool> read_ahead();

  std::string path_;
  FileDescriptor file_;
  Converter converter_;
  std::string ahead_;  // Read from the file, and not yet passed on.
  bool at_end_ = false;
};

// Text that is not UTF-8 is taken as GBK, else as Windows-1252.
std::string to_utf8(std::string_view text);

// The start of `text`, fit to quote in a message.
std::string excerpt(std::string_view text);

}  // namespace npukit::profile
