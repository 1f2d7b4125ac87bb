// Finding a byte in 64 at once.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace npukit::profile {

inline constexpr std::size_t kBlockBytes = 64;

// Bit i is set if block[i] is `byte`. This form is for processors without a "move mask", as Arm.
inline std::uint64_t portable_byte_mask(const char* block, char byte) {
  static_assert(std::endian::native == std::endian::little);
  using Bytes [[gnu::vector_size(16)]] = char;
  using Halves [[gnu::vector_size(16)]] = std::uint64_t;
  std::uint64_t mask = 0;
  for (std::size_t at = 0; at < kBlockBytes; at += sizeof(Bytes)) {
    Bytes bytes;
    std::memcpy(&bytes, block + at, sizeof bytes);
    // Each match keeps the bit of its position, and the product adds them up in the top byte.
    const Halves bits = reinterpret_cast<Halves>(bytes == byte) & 0x8040201008040201;
    mask |= (bits[0] * 0x0101010101010101 >> 56 | bits[1] * 0x0101010101010101 >> 56 << 8) << at;
  }
  return mask;
}

inline std::uint64_t byte_mask(const char* block, char byte) {
#if defined(__SSE2__)
  std::uint64_t mask = 0;
  for (std::size_t at = 0; at < kBlockBytes; at += sizeof(__m128i)) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(block + at));
    const int matches = _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte)));
    mask |= static_cast<std::uint64_t>(matches) << at;
  }
  return mask;
#else
  return portable_byte_mask(block, byte);
#endif
}

}  // namespace npukit::profile
