// Reading users' files, which may be gzipped.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "npukit/error.h"

struct z_stream_s;

namespace npukit {

// Unpacks gzip data of any number of members, and passes other files through. Gzip data that is cut
// short, damaged, or followed by anything but zeros is Corrupt.
class GzipReader {
 public:
  // Gives the count of the bytes that it has put in the buffer, which is 0 only at the end.
  using Source = std::function<Result<std::size_t>(std::span<char>)>;

  // `name` is for error messages.
  GzipReader(Source source, std::string name);

  // Fills the buffer unless the bytes end.
  Result<std::size_t> read(std::span<char> buffer);

  // These two must follow a read.
  [[nodiscard]] bool is_gzip() const { return stream_ != nullptr; }
  void ignore_checksums();

 private:
  Status start();
  Result<std::size_t> fetch(std::span<char> space);
  Result<std::size_t> copy_into(std::span<char> space);
  Result<std::size_t> inflate_into(std::span<char> space);
  [[nodiscard]] std::uint64_t offset() const { return fetched_ - (end_ - next_); }

  Source source_;
  std::string name_;
  std::shared_ptr<z_stream_s> stream_;
  std::vector<char> packed_;  // Its bytes from `next_` to `end_` are still to be used.
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  std::uint64_t fetched_ = 0;
  bool source_ended_ = false;
  bool member_ended_ = false;
};

}  // namespace npukit
