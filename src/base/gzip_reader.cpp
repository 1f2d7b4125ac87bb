#include "base/gzip_reader.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/size.h"

namespace npukit {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr std::size_t kPackedBytes = 256 * kKiB;
constexpr int kGzipWindow = 16 + MAX_WBITS;

}  // namespace

GzipReader::GzipReader(Source source, std::string name)
    : source_(std::move(source)), name_(std::move(name)) {}

Result<std::size_t> GzipReader::read(std::span<char> buffer) {
  if (packed_.empty()) NPUKIT_TRY(start());
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const std::span<char> space = buffer.subspan(filled);
    NPUKIT_ASSIGN(const std::size_t count, stream_ ? inflate_into(space) : copy_into(space));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

void GzipReader::ignore_checksums() {
  if (stream_) inflateValidate(stream_.get(), 0);
}

Status GzipReader::start() {
  packed_.resize(kPackedBytes);
  while (end_ < kGzipMagic.size() && !source_ended_) {
    NPUKIT_ASSIGN(const std::size_t count, fetch(std::span(packed_).subspan(end_)));
    end_ += count;
  }
  if (!std::string_view(packed_.data(), end_).starts_with(kGzipMagic)) return {};
  stream_.reset(std::make_unique<z_stream>().release(), [](z_stream* stream) {
    inflateEnd(stream);
    std::default_delete<z_stream>()(stream);
  });
  if (inflateInit2(stream_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
  return {};
}

// A terminal ends its input only once, so the source is not asked again.
Result<std::size_t> GzipReader::fetch(std::span<char> space) {
  if (source_ended_) return 0;
  NPUKIT_ASSIGN(const std::size_t count, source_(space));
  source_ended_ = count == 0;
  fetched_ += count;
  return count;
}

Result<std::size_t> GzipReader::copy_into(std::span<char> space) {
  if (next_ == end_) return fetch(space);
  const std::size_t count = std::min(space.size(), end_ - next_);
  std::copy_n(&packed_[std::exchange(next_, next_ + count)], count, space.data());
  return count;
}

// zlib's gzread would be shorter, but it drops whatever follows the gzip data without a word.
Result<std::size_t> GzipReader::inflate_into(std::span<char> space) {
  z_stream& stream = *stream_;
  const auto wanted = static_cast<uInt>(std::min<std::size_t>(space.size(), kGiB));
  stream.next_out = reinterpret_cast<Bytef*>(space.data());
  stream.avail_out = wanted;
  while (stream.avail_out == wanted) {
    if (next_ == end_) {
      NPUKIT_ASSIGN(end_, fetch(packed_));
      next_ = 0;
      if (end_ == 0 && member_ended_) return 0;
    }
    if (member_ended_) {
      if (packed_[next_] == '\0') {  // Tapes and block devices pad a file with zeros.
        ++next_;
        continue;
      }
      if (packed_[next_] != kGzipMagic.front()) {
        return fail(ErrorCode::Corrupt,
                    "{} has other bytes after its gzip data, from offset {}. Was text appended to "
                    "it? Gzip that part too, or remove it",
                    name_, offset());
      }
      inflateReset(&stream);
    }
    stream.next_in = reinterpret_cast<Bytef*>(&packed_[next_]);
    stream.avail_in = static_cast<uInt>(end_ - next_);
    const int status = inflate(&stream, Z_NO_FLUSH);
    next_ = end_ - stream.avail_in;
    member_ended_ = status == Z_STREAM_END;
    if (status == Z_BUF_ERROR) {
      return fail(ErrorCode::Corrupt, "{} is truncated: its gzip data ends at offset {}", name_,
                  offset());
    }
    if (status != Z_OK && !member_ended_) {
      return fail(ErrorCode::Corrupt, "{} has damaged gzip data at offset {}: {}", name_, offset(),
                  stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
  return wanted - stream.avail_out;
}

}  // namespace npukit
