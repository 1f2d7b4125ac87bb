// Finding bytes in 64 at once.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace npukit::profile {

inline constexpr std::size_t kBlockBytes = 64;

// With the instructions that every processor of the architecture has.
struct PlainBlock {
  const char* start;

  // Bit i is set if start[i] is one of `wanted`.
  template <typename... Chars>
  [[nodiscard]] std::uint64_t mask_of(Chars... wanted) const {
    static_assert(std::endian::native == std::endian::little);
    using Bytes [[gnu::vector_size(16)]] = char;
    const auto matches = [&](std::size_t at) {
      Bytes bytes;
      std::memcpy(&bytes, start + at, sizeof bytes);
      return ((bytes == wanted) | ...);
    };
    std::uint64_t mask = 0;
#if defined(__x86_64__)
    for (std::size_t at = 0; at < kBlockBytes; at += sizeof(Bytes)) {
      const unsigned bits = _mm_movemask_epi8(reinterpret_cast<__m128i>(matches(at)));
      mask |= std::uint64_t{bits} << at;
    }
#elif defined(__aarch64__)
    // There is no "move mask". Each match keeps the bit of its position, and neighbours are added.
    const uint8x16_t positions = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    const auto bits = [&](std::size_t at) {
      return vandq_u8(reinterpret_cast<uint8x16_t>(matches(at)), positions);
    };
    const uint8x16_t sums = vpaddq_u8(vpaddq_u8(bits(0), bits(16)), vpaddq_u8(bits(32), bits(48)));
    mask = vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
#else
    for (std::size_t i = 0; i < kBlockBytes; ++i) {
      mask |= std::uint64_t{matches(i / 16 * 16)[i % 16] != 0} << i;
    }
#endif
    return mask;
  }
};

#if defined(__x86_64__)
// The same, in half the instructions.
struct Avx2Block {
  const char* start;

  static bool is_supported() {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi");
  }

  // Compiles `work`, with all that it calls inline, for such a processor.
  template <typename Work>
  [[gnu::target("avx2,bmi,popcnt"), gnu::flatten]] static auto run(Work work) {
    return work();
  }

  template <typename... Chars>
  [[nodiscard, gnu::target("avx2")]] std::uint64_t mask_of(Chars... wanted) const {
    using Bytes [[gnu::vector_size(32)]] = char;
    std::uint64_t mask = 0;
    for (std::size_t at = 0; at < kBlockBytes; at += sizeof(Bytes)) {
      Bytes bytes;
      std::memcpy(&bytes, start + at, sizeof bytes);
      const auto matches = reinterpret_cast<__m256i>(((bytes == wanted) | ...));
      mask |= std::uint64_t{static_cast<std::uint32_t>(_mm256_movemask_epi8(matches))} << at;
    }
    return mask;
  }
};
#endif

// As std::popcount, which is a library call where the processor may lack the instruction. Compilers
// know this form, and use the instruction where they can.
inline std::size_t count_bits(std::uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56;
}

}  // namespace npukit::profile
