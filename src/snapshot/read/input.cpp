#include "snapshot/read/input.h"

#include <zlib.h>

#include <cstring>

#include "base/size.h"

namespace npukit::snapshot {
namespace {

constexpr std::size_t kBufferBytes = 256 << 10;
constexpr int kGzipWindow = 16 + MAX_WBITS;

}  // namespace

void Input::EndInflate::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  std::default_delete<z_stream>()(stream);
}

Input::Input(Source source, std::uint64_t max_unpacked)
    : source_(std::move(source)), max_unpacked_(max_unpacked), buffer_(kBufferBytes) {
  if (!peek(2).starts_with("\x1f\x8b")) return;
  deflated_ = buffer_;
  inflater_.reset(std::make_unique<z_stream>().release());
  inflater_->next_in = reinterpret_cast<Bytef*>(deflated_.data());
  inflater_->avail_in = static_cast<uInt>(std::exchange(end_, 0));
  if (inflateInit2(inflater_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
}

void Input::refill(std::size_t wanted) {
  std::memmove(buffer_.data(), buffer_.data() + next_, end_ - next_);
  dropped_ += next_;
  end_ -= std::exchange(next_, 0);
  while (end_ < wanted) {
    // It grows with the bytes that arrive, never by a length that the file declares.
    if (end_ == buffer_.size()) buffer_.resize(2 * end_);
    const auto space = std::span(buffer_).subspan(end_);
    const std::size_t count = inflater_ ? inflate_into(space) : source_(space);
    if (count == 0) return;
    end_ += count;
    if (inflater_ && dropped_ + end_ > max_unpacked_) {
      refuse("unpacks to more than {}, the limit for a gzipped snapshot. {}",
             format_size(max_unpacked_), kHowToRaiseLimit);
    }
  }
}

std::size_t Input::inflate_into(std::span<char> space) {
  z_stream& stream = *inflater_;
  stream.next_out = reinterpret_cast<Bytef*>(space.data());
  stream.avail_out = static_cast<uInt>(space.size());
  while (stream.avail_out == space.size()) {
    if (stream.avail_in == 0) {
      stream.next_in = reinterpret_cast<Bytef*>(deflated_.data());
      stream.avail_in = static_cast<uInt>(source_(deflated_));
      if (stream.avail_in == 0 && member_ended_) return 0;
      if (stream.avail_in == 0)
        refuse("is truncated: its gzip data ends at offset {}", stream.total_in);
    }
    if (member_ended_) {
      if (*stream.next_in != 0x1f) return 0;  // Padding, not another member.
      inflateReset(&stream);
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    member_ended_ = status == Z_STREAM_END;
    if (status != Z_OK && !member_ended_) {
      refuse("has damaged gzip data at offset {}: {}", stream.total_in,
             stream.msg ? stream.msg : zError(status));
    }
  }
  return space.size() - stream.avail_out;
}

void Input::verify() {
  while (gzipped() && !member_ended_) {
    next_ = end_;
    refill(1);
  }
}

void Input::check_unpacked_size() {
  if (!gzipped()) return;
  inflateValidate(inflater_.get(), 0);  // The checksum would take half of the time.
  while (!peek(1).empty()) next_ = end_;
}

void Input::cut_short() {
  refuse(
      "is truncated: it ends at offset {}, in the middle of the data. Was the job killed while "
      "writing it, or the copy cut short?",
      dropped_ + end_);
}

}  // namespace npukit::snapshot
