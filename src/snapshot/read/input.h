// A stream of bytes from a file or from memory, inflated if it is gzip.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

#include "base/gzip_reader.h"
#include "npukit/snapshot.h"

namespace npukit::snapshot {

// Thrown within the reader. load() turns it into an Error.
struct BadFile : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw BadFile(fmt::format(format, std::forward<Args>(args)...));
}

inline constexpr std::string_view kHowToRaiseLimit =
    "If you trust it, raise the limit with --max-unpacked (max_unpacked= in Python)";

class Input {
 public:
  // Fills as much of the buffer as it can, and gives the count: 0 at the end.
  using Source = std::function<std::size_t(std::span<char>)>;

  // Gzip data that unpacks to more than `max_unpacked` bytes is refused.
  Input(Source source, std::uint64_t max_unpacked);

  // The unread bytes in the buffer: at least `wanted`, unless the input ends first. The view
  // lasts until the next call.
  std::string_view peek(std::size_t wanted) {
    if (end_ - next_ < wanted) refill(wanted);
    return {buffer_.data() + next_, end_ - next_};
  }
  void skip(std::size_t bytes) { next_ += bytes; }

  // Refuses the file if it ends first.
  std::string_view take(std::size_t bytes) {
    if (peek(bytes).size() < bytes) cut_short();
    skip(bytes);
    return {buffer_.data() + next_ - bytes, bytes};
  }

  // Of the inflated data, if it is gzip.
  [[nodiscard]] std::uint64_t offset() const { return dropped_ + next_; }
  [[nodiscard]] bool gzipped() const { return bytes_.is_gzip(); }

  // Reads gzip data to its end, where its checksum is.
  void verify();
  // Unpacks the rest of gzip data only to count it, which is far faster than reading its records.
  void check_unpacked_size();

 private:
  void refill(std::size_t wanted);
  [[noreturn]] void cut_short();

  GzipReader bytes_;
  std::uint64_t max_unpacked_;
  std::vector<char> buffer_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  std::uint64_t dropped_ = 0;
};

}  // namespace npukit::snapshot
