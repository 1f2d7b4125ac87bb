#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/size.h"
#include "npukit/error.h"

namespace npukit::store {

// The caller's memory is laid out like a KV cache: one array per piece, indexed by block.
struct BenchmarkOptions {
  std::uint64_t size = 256 * kMiB;
  std::uint64_t pieces = 28;
  std::uint64_t piece_size = 32 * kKiB;
  std::uint64_t batch = 16;
  std::optional<std::string> space;  // It is as in StoreOptions.
  std::optional<int> device;
};

// Rates are per second, and the medians of several passes over the blocks in random order.
struct BenchmarkResult {
  std::uint64_t blocks = 0;
  double memcpy_rate = 0;  // One thread gathers the same pieces.
  double put_rate = 0;
  double get_rate = 0;
  double lookup_rate = 0;
  std::uint64_t corrupt_blocks = 0;
};

Result<BenchmarkResult> benchmark(const BenchmarkOptions& options);

struct DeviceRates {
  double put = 0;
  double get = 0;
};

struct DeviceBenchmarkResult {
  std::string runtime;
  std::uint64_t blocks = 0;
  DeviceRates pinned;  // One copy of the whole working set, which is the limit.
  DeviceRates direct;  // Calls from C++ make a transfer for each piece.
  std::uint64_t corrupt_blocks = 0;
};

// The cache is on `options.device`, or else on device 0.
Result<DeviceBenchmarkResult> benchmark_device(const BenchmarkOptions& options);

}  // namespace npukit::store
