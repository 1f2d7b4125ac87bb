#include "store/tools/replay/line_reader.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/file_kind.h"
#include "base/gzip_reader.h"
#include "base/size.h"

namespace npukit::store {
namespace {

constexpr std::size_t kReadBytes = 64 * kKiB;
// How much of a file's start tells what it is.
constexpr std::size_t kSniffBytes = 64;

Status refuse_foreign(const std::string& name, std::string_view start) {
  if (const auto kind = foreign_file_kind(start, true)) {
    return fail(ErrorCode::InvalidArgument, "{} is {}, not JSON Lines", name, *kind);
  }
  NPUKIT_ASSIGN(const std::string text,
                decode_if_marked(std::string(start.substr(0, kSniffBytes)), name));
  if (text.find('\0') >= text.find('\n')) return {};
  return fail(ErrorCode::InvalidArgument, "{} is a binary file, not JSON Lines", name);
}

TextReader::Source bytes_of(int descriptor, const std::string& name) {
  GzipReader file([=](std::span<char> space) { return read_some(descriptor, name, space); }, name);
  return [name, file, is_start = true](std::span<char> space) mutable -> Result<std::size_t> {
    NPUKIT_ASSIGN(const std::size_t count, file.read(space));
    if (std::exchange(is_start, false)) NPUKIT_TRY(refuse_foreign(name, {space.data(), count}));
    return count;
  };
}

}  // namespace

LineReader::LineReader(int descriptor, const std::string& name, std::size_t max_line_bytes,
                       const std::string& encoding)
    : reader_(bytes_of(descriptor, name), name, encoding), max_line_bytes_(max_line_bytes) {}

Result<std::optional<std::string_view>> LineReader::next() {
  std::size_t end = text_.find('\n', start_);
  while (end == std::string::npos && !reader_.at_end() &&
         text_.size() - start_ <= max_line_bytes_) {
    text_.erase(0, std::exchange(start_, 0));
    const std::size_t searched = text_.size();
    text_.resize(searched + kReadBytes);
    NPUKIT_ASSIGN(const std::size_t count, reader_.read(std::span(text_).subspan(searched)));
    text_.resize(searched + count);
    end = text_.find('\n', searched);
  }
  if (start_ == text_.size()) return std::nullopt;

  ++line_number_;
  const std::string_view line = std::string_view(text_).substr(start_, end - start_);
  if (line.size() > max_line_bytes_) {
    return fail(ErrorCode::InvalidArgument, "{}, line {}: longer than the limit of {}",
                reader_.name(), line_number_, format_size(max_line_bytes_));
  }
  start_ = std::min(start_ + line.size() + 1, text_.size());
  return line;
}

}  // namespace npukit::store
