// Measures a PagedBuffer of torch's tensors, which only a Python process can have.
#pragma once

#include <optional>
#include <string>

#include "store/tools/benchmark.h"

namespace npukit::cli {

struct TensorBenchmark {
  std::optional<store::DeviceRates> direct;
  std::optional<store::DeviceRates> gathered;
  std::optional<std::string> cause;  // It says why `gathered` is missing, and perhaps `direct`.
  std::uint64_t corrupt_blocks = 0;
};

// It uses the device and the blocks of `measured`, and fails only if a signal interrupts it.
Result<TensorBenchmark> benchmark_tensors(const store::BenchmarkOptions& options,
                                          const store::DeviceBenchmarkResult& measured);

}  // namespace npukit::cli
