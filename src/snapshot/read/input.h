// A stream of bytes from a file or from memory, inflated if it is gzip.
#pragma once

#include <fmt/core.h>

#include <memory>
#include <stdexcept>

#include "npukit/snapshot.h"

struct z_stream_s;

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
  [[nodiscard]] bool gzipped() const { return inflater_ != nullptr; }

  // Reads on to gzip's checksum.
  void verify();
  // Unpacks the rest of gzip data only to count it, which is far faster than reading its records.
  void check_unpacked_size();

 private:
  struct EndInflate {
    void operator()(z_stream_s* stream) const;
  };

  void refill(std::size_t wanted);
  std::size_t inflate_into(std::span<char> space);
  [[noreturn]] void cut_short();

  Source source_;
  std::uint64_t max_unpacked_;
  std::vector<char> buffer_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  std::uint64_t dropped_ = 0;
  std::unique_ptr<z_stream_s, EndInflate> inflater_;
  std::vector<char> deflated_;
  bool member_ended_ = false;
};

}  // namespace npukit::snapshot
