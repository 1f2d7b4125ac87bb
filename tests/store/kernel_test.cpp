// It depends on nothing but the kernels, so that it is easy to cross-compile.
#include "store/core/copy/kernel.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

namespace npukit::test {
namespace {

using Bytes = std::vector<std::byte>;

TEST(CopyKernels, AVectorKernelComesFirst) {
#if defined(__aarch64__)
  EXPECT_EQ(store::copy_kernels().front().name, "neon");
#elif defined(__x86_64__)
  EXPECT_EQ(store::copy_kernels().front().name, __builtin_cpu_supports("avx2") ? "avx2" : "memcpy");
#endif
  EXPECT_EQ(store::copy_kernels().back().name, "memcpy");
}

TEST(CopyKernels, CopyExactlyAtEveryAlignment) {
  Bytes source(10000);
  std::mt19937 random(1);
  for (std::byte& byte : source) byte = static_cast<std::byte>(random());
  for (const store::CopyKernel& kernel : store::copy_kernels()) {
    for (const std::size_t size : {0, 1, 63, 255, 256, 257, 4095, 4096, 4160, 9001}) {
      for (std::size_t offset = 0; offset <= 64; ++offset) {
        Bytes target(size + 128);
        Bytes expected = target;
        const std::byte* from = &source[offset * 7 % 64];
        std::memcpy(&expected[offset], from, size);
        kernel.copy(&target[offset], from, size, std::span(source).first(offset));
        store::fence_streaming_stores();
        ASSERT_EQ(std::memcmp(target.data(), expected.data(), target.size()), 0)
            << kernel.name << " " << size << " " << offset;
      }
    }
  }
}

}  // namespace
}  // namespace npukit::test
