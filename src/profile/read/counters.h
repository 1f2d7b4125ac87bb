// The AI Core's counters of one task, as the PipeUtilization metrics give them.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace npukit::profile {

// Older chips have one kind of core, whose counters are kept as the cube core's.
enum class Core { Cube, Vector };
// The nanoseconds that the core ran, and the share of them for which each pipe was busy.
enum class Pipe { Time, Mac, Vec, Scalar, Mte1, Mte2, Mte3, Fixpipe };

struct Counter {
  static constexpr std::size_t kPipes = static_cast<std::size_t>(Pipe::Fixpipe) + 1;

  Core core;
  Pipe pipe;

  [[nodiscard]] bool is_time() const { return pipe == Pipe::Time; }
  [[nodiscard]] std::size_t index() const {
    return static_cast<std::size_t>(core) * kPipes + static_cast<std::size_t>(pipe);
  }
};

// 0 stands for a counter that was not recorded.
struct Counters {
  std::array<float, 2 * Counter::kPipes> values{};

  float& operator[](Counter counter) { return values[counter.index()]; }
  float operator[](Counter counter) const { return values[counter.index()]; }
};

// Takes a name such as "aiv_mte2_ratio" in lower case, with or without its underscores.
std::optional<Counter> counter_named(std::string_view name);

}  // namespace npukit::profile
