// Turning the bytes of users' files into UTF-8.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "npukit/error.h"

namespace npukit {

// Streams text without its byte order mark. Bytes that do not decode are InvalidArgument. A last
// character that is cut off becomes U+FFFD, so that the parser can say that the file was cut. A
// parser that finds the file whole must call check_last_character().
class TextReader {
 public:
  // Fills the buffer unless the bytes end, and gives the count.
  using Source = std::function<Result<std::size_t>(std::span<char>)>;

  // `encoding` is for bytes that do not show their own, and is UTF-8 if empty. `name` is for
  // error messages.
  TextReader(Source source, std::string name, std::string encoding = {});

  // Fills the buffer unless the text ends. The first buffer must hold a byte order mark.
  Result<std::size_t> read(std::span<char> buffer);
  [[nodiscard]] bool at_end() const { return source_ended_ && next_ == text_.size(); }
  // Fails if the bytes have ended within a character.
  [[nodiscard]] Status check_last_character() const;
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  Status convert(std::string_view bytes);
  [[nodiscard]] Status undecodable(std::string_view where) const;

  Source source_;
  std::string name_;
  std::string encoding_;
  bool is_marked_ = false;
  bool source_ended_ = false;
  std::shared_ptr<void> converter_;
  std::size_t offset_ = 0;  // Of `bytes_` in the file.
  std::string bytes_;       // Read, and not yet converted.
  std::string text_;        // Converted, and passed on as far as `next_`.
  std::size_t next_ = 0;
};

// Reads once from a borrowed descriptor, and gives 0 only at the end.
Result<std::size_t> read_some(int descriptor, const std::string& name, std::span<char> buffer);
// A source for a borrowed descriptor, which may be a pipe.
Result<std::size_t> read_fully(int descriptor, const std::string& name, std::span<char> buffer);

// Gives back a name that iconv knows.
Result<std::string> parse_encoding(const std::string& name);

// For files that may hold any bytes, as the kernel's do. They change only if an editor has saved
// them in a form of Unicode that shows in their first bytes.
Result<std::string> decode_if_marked(std::string bytes, const std::string& name);

}  // namespace npukit
