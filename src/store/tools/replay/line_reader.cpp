#include "store/tools/replay/line_reader.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/errors.h"
#include "base/size.h"

namespace npukit::store {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kReadBytes = 64 * kKiB;
// How much of a file's start tells what it is.
constexpr std::size_t kSniffBytes = 64;

struct ForeignFormat {
  std::string_view magic;
  std::string_view complaint;
};

constexpr auto kForeignFormats = std::to_array<ForeignFormat>({
    {"\x1f\x8b", "is compressed with gzip; decompress it first"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it first"},
    {"\xfd\x37zXZ", "is compressed with xz; decompress it first"},
    {"BZh", "is compressed with bzip2; decompress it first"},
    {"PK\x03\x04", "is a zip archive; extract it first"},
    {"PAR1", "is a Parquet file, not JSON Lines"},
    {"version https://git-lfs", "is a Git LFS pointer; fetch the file that it stands for"},
    {"\xff\xfe\0\0"sv, "is in UTF-32; save it as UTF-8"},
    {"\0\0\xfe\xff"sv, "is in UTF-32; save it as UTF-8"},
    {"{\0"sv, "is in UTF-16 with no byte order mark; save it as UTF-8"},
    {"\0{"sv, "is in UTF-16 with no byte order mark; save it as UTF-8"},
});

}  // namespace

LineReader::LineReader(int descriptor, std::string name, std::size_t max_line_bytes)
    : descriptor_(descriptor), name_(std::move(name)), max_line_bytes_(max_line_bytes) {}

Result<std::optional<std::string_view>> LineReader::next() {
  std::size_t end = text_.find('\n', start_);
  while (end == std::string::npos && !at_end_ && text_.size() - start_ <= max_line_bytes_) {
    text_.erase(0, std::exchange(start_, 0));
    const std::size_t searched = text_.size();
    NPUKIT_TRY(read_more());
    end = text_.find('\n', searched);
  }
  if (start_ == text_.size()) return std::nullopt;

  ++line_number_;
  const std::string_view line = std::string_view(text_).substr(start_, end - start_);
  if (line.size() > max_line_bytes_) {
    return fail(ErrorCode::InvalidArgument, "{}, line {}: longer than the limit of {}", name_,
                line_number_, format_size(max_line_bytes_));
  }
  start_ = std::min(start_ + line.size() + 1, text_.size());
  return line;
}

Status LineReader::read_more() {
  std::array<char, kReadBytes> buffer;
  const ssize_t count = ::read(descriptor_, buffer.data(), buffer.size());
  if (const int error = errno; count < 0) {
    return error == EINTR ? Status{} : fail_errno(error, "read " + name_);
  }
  at_end_ = count == 0;
  raw_.append(buffer.data(), static_cast<std::size_t>(count));
  if (encoding_ == Encoding::Unknown) {
    if (raw_.size() < kSniffBytes && !at_end_) return {};
    NPUKIT_TRY(detect_encoding());
  }
  return decode();
}

Status LineReader::detect_encoding() {
  for (const auto& [magic, complaint] : kForeignFormats) {
    if (raw_.starts_with(magic)) return fail(ErrorCode::InvalidArgument, "{} {}", name_, complaint);
  }
  for (const auto& [mark, encoding] : {std::pair{"\xef\xbb\xbf"sv, Encoding::Utf8},
                                       {"\xff\xfe"sv, Encoding::Utf16Little},
                                       {"\xfe\xff"sv, Encoding::Utf16Big}}) {
    if (!raw_.starts_with(mark)) continue;
    raw_.erase(0, mark.size());
    encoding_ = encoding;
    return {};
  }
  if (raw_.find('\0') < std::min(raw_.find('\n'), kSniffBytes)) {
    return fail(ErrorCode::InvalidArgument, "{} is a binary file, not JSON Lines", name_);
  }
  encoding_ = Encoding::Utf8;
  return {};
}

Status LineReader::decode() {
  if (encoding_ == Encoding::Utf8) {
    text_ += raw_;
    raw_.clear();
    return {};
  }
  const std::size_t low = encoding_ == Encoding::Utf16Little ? 0 : 1;
  const std::size_t whole = raw_.size() / 2 * 2;
  for (std::size_t at = 0; at < whole; at += 2) {
    const bool ascii = raw_[at + 1 - low] == 0 && static_cast<unsigned char>(raw_[at + low]) < 0x80;
    text_ += ascii ? raw_[at + low] : '?';
  }
  raw_.erase(0, whole);
  if (at_end_ && !raw_.empty()) {
    return fail(ErrorCode::InvalidArgument, "{} ends in the middle of a UTF-16 character", name_);
  }
  return {};
}

}  // namespace npukit::store
