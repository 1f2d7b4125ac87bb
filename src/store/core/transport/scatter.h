// Holds a run of bytes that lies in pieces, and is consumed from the front.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <span>
#include <vector>

namespace npukit::store::transport {

class Scatter {
 public:
  void add(const void* data, std::size_t size) {
    if (size == 0) return;
    bytes_ += size;
    if (first_ < pieces_.size()) {
      iovec& last = pieces_.back();
      if (static_cast<const char*>(last.iov_base) + last.iov_len == data) {
        last.iov_len += size;
        return;
      }
    }
    pieces_.push_back({const_cast<void*>(data), size});
  }

  // Adds a range of the value that `pieces` make up.
  template <typename Pieces>
  void add_range(const Pieces& pieces, std::uint64_t offset, std::uint64_t length) {
    for (const auto& piece : pieces) {
      if (length == 0) break;
      const std::uint64_t skipped = std::min<std::uint64_t>(offset, piece.size);
      const std::uint64_t taken = std::min<std::uint64_t>(length, piece.size - skipped);
      add(static_cast<const char*>(piece.data) + skipped, taken);
      offset -= skipped;
      length -= taken;
    }
  }

  // Returns the next pieces, as many as one system call takes.
  [[nodiscard]] std::span<iovec> front() {
    return std::span(pieces_).subspan(first_, std::min<std::size_t>(piece_count(), IOV_MAX));
  }

  void advance(std::size_t count) {
    bytes_ -= count;
    while (count != 0) {
      iovec& piece = pieces_[first_];
      const std::size_t taken = std::min(count, piece.iov_len);
      piece = {static_cast<char*>(piece.iov_base) + taken, piece.iov_len - taken};
      count -= taken;
      if (piece.iov_len == 0) ++first_;
    }
  }

  // Moves up to `count` bytes from the front to the end of `other`.
  void move_to(Scatter& other, std::uint64_t count) {
    while (count != 0 && !empty()) {
      const std::size_t taken = std::min<std::uint64_t>(count, pieces_[first_].iov_len);
      other.add(pieces_[first_].iov_base, taken);
      advance(taken);
      count -= taken;
    }
  }

  [[nodiscard]] std::span<const iovec> pieces() const { return std::span(pieces_).subspan(first_); }
  [[nodiscard]] std::size_t piece_count() const { return pieces_.size() - first_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] bool empty() const { return bytes_ == 0; }

 private:
  std::vector<iovec> pieces_;
  std::size_t first_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace npukit::store::transport
