#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "npukit/store.h"

namespace npukit::store {

// Returns the pieces that hold `size` bytes from `offset` on.
template <typename AnyPiece>
std::vector<AnyPiece> slice(const std::vector<AnyPiece>& pieces, std::uint64_t offset,
                            std::uint64_t size) {
  using Byte = std::conditional_t<std::is_same_v<AnyPiece, Piece>, char, const char>;
  std::vector<AnyPiece> part;
  for (const AnyPiece& piece : pieces) {
    if (size == 0) break;
    if (offset >= piece.size) {
      offset -= piece.size;
      continue;
    }
    const std::size_t count = std::min<std::uint64_t>(size, piece.size - offset);
    part.push_back({static_cast<Byte*>(piece.data) + offset, count});
    offset = 0;
    size -= count;
  }
  return part;
}

inline void gather(char* to, std::span<const ConstPiece> from) {
  for (const ConstPiece& piece : from) {
    std::memcpy(to, piece.data, piece.size);
    to += piece.size;
  }
}

inline void scatter(std::span<const Piece> to, const char* from) {
  for (const Piece& piece : to) {
    std::memcpy(piece.data, from, piece.size);
    from += piece.size;
  }
}

}  // namespace npukit::store
