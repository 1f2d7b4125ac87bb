#include "store/core/copy/kernel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace npukit::store {
namespace {

void copy_plain(std::byte* to, const std::byte* from, std::size_t size,
                std::span<const std::byte> /*upcoming*/) {
  std::memcpy(to, from, size);
}

constexpr CopyKernel kPlain{"memcpy", copy_plain};

#if defined(__x86_64__) || defined(__aarch64__)

constexpr std::size_t kStepBytes = 64;
// Hardware prefetchers stop at each page and know nothing of the next piece.
constexpr std::size_t kPrefetchBytes = 4096;
constexpr std::size_t kMinStreamedPieceBytes = 256;

// The bytes are read once, and should not push the engine's data out of the cache.
constexpr int kNonTemporal = 0;
// On Intel's Xeons, non-temporal prefetches halve the speed of a copy.
[[maybe_unused]] constexpr int kEveryCache = 3;

#if defined(__x86_64__)
#define NPUKIT_VECTOR_TARGET __attribute__((target("avx2")))

NPUKIT_VECTOR_TARGET inline void stream_step(std::byte* to, const std::byte* from) {
  const __m256i low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  const __m256i high = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + 32));
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), low);
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to + 32), high);
}
#else
#define NPUKIT_VECTOR_TARGET

inline void stream_step(std::byte* to, const std::byte* from) {
  const auto* source = reinterpret_cast<const std::uint8_t*>(from);
  // GCC has no intrinsic for a non-temporal store.
  asm volatile(
      "stnp %q1, %q2, [%0]\n\t"
      "stnp %q3, %q4, [%0, #32]"
      :
      : "r"(to), "w"(vld1q_u8(source)), "w"(vld1q_u8(source + 16)), "w"(vld1q_u8(source + 32)),
        "w"(vld1q_u8(source + 48))
      : "memory");
}
#endif

template <int kLocality>
NPUKIT_VECTOR_TARGET void copy_streaming(std::byte* to, const std::byte* from, std::size_t size,
                                         std::span<const std::byte> upcoming) {
  if (size < kMinStreamedPieceBytes) {
    __builtin_prefetch(upcoming.data());
    std::memcpy(to, from, size);
    return;
  }
  std::size_t done = -reinterpret_cast<std::uintptr_t>(to) % kStepBytes;
  if (done != 0) std::memcpy(to, from, done);

  for (; done + kPrefetchBytes < size; done += kStepBytes) {
    __builtin_prefetch(from + done + kPrefetchBytes, 0, kLocality);
    stream_step(to + done, from + done);
  }
  for (std::size_t ahead = 0; done + kStepBytes <= size; done += kStepBytes, ahead += kStepBytes) {
    if (ahead < upcoming.size()) __builtin_prefetch(upcoming.data() + ahead, 0, kLocality);
    stream_step(to + done, from + done);
  }
  if (done != size) std::memcpy(to + done, from + done, size - done);
}

#endif

}  // namespace

std::span<const CopyKernel> copy_kernels() {
#if defined(__x86_64__)
  static constexpr std::array kIntel = {CopyKernel{"avx2", copy_streaming<kEveryCache>}, kPlain};
  static constexpr std::array kOthers = {CopyKernel{"avx2", copy_streaming<kNonTemporal>}, kPlain};
  return std::span(__builtin_cpu_is("intel") ? kIntel : kOthers)
      .subspan(__builtin_cpu_supports("avx2") ? 0 : 1);
#elif defined(__aarch64__)
  static constexpr std::array kKernels = {CopyKernel{"neon", copy_streaming<kNonTemporal>}, kPlain};
  return kKernels;
#else
  return {&kPlain, 1};
#endif
}

void fence_streaming_stores() {
#if defined(__x86_64__)
  _mm_sfence();
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace npukit::store
