#include "snapshot/read/input.h"

#include <cstring>

#include "base/size.h"
#include "base/text.h"

namespace npukit::snapshot {
namespace {

constexpr std::size_t kBufferBytes = 256 << 10;

}  // namespace

Input::Input(Source source, std::uint64_t max_unpacked)
    : bytes_(std::move(source), {}), max_unpacked_(max_unpacked), buffer_(kBufferBytes) {
  refill(1);
}

void Input::refill(std::size_t wanted) {
  std::memmove(buffer_.data(), buffer_.data() + next_, end_ - next_);
  dropped_ += next_;
  end_ -= std::exchange(next_, 0);
  while (end_ < wanted) {
    // It grows with the bytes that arrive, never by a length that the file declares.
    if (end_ == buffer_.size()) buffer_.resize(2 * end_);
    const Result<std::size_t> count = bytes_.read(std::span(buffer_).subspan(end_));
    if (!count) refuse("{}", trim(count.error().message));
    if (*count == 0) return;
    end_ += *count;
    if (gzipped() && dropped_ + end_ > max_unpacked_) {
      refuse("unpacks to more than {}, the limit for a gzipped snapshot. {}",
             format_size(max_unpacked_), kHowToRaiseLimit);
    }
  }
}

void Input::verify() {
  while (gzipped() && !peek(1).empty()) next_ = end_;
}

void Input::check_unpacked_size() {
  bytes_.ignore_checksums();  // They would take half of the time.
  verify();
}

void Input::cut_short() {
  refuse(
      "is truncated: it ends at offset {}, in the middle of the data. Was the job killed while "
      "writing it, or the copy cut short?",
      dropped_ + end_);
}

}  // namespace npukit::snapshot
