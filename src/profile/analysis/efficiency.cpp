#include "profile/analysis/efficiency.h"

#include <array>
#include <map>

namespace npukit::profile {

std::optional<PipeTimes> pipe_times(const Counters& counters, Nanoseconds task_time) {
  const auto whole = static_cast<float>(task_time);
  // A ratio is of the time that its core ran, which leaves out the task's launch.
  const auto busiest = [&](std::initializer_list<Pipe> pipes) {
    float most = 0;
    for (const Core core : {Core::Cube, Core::Vector}) {
      const float ran = counters[{core, Pipe::Time}];
      for (const Pipe pipe : pipes) {
        const float busy = counters[{core, pipe}] * (ran > 0 ? std::min(ran, whole) : whole);
        if (busy > most) most = std::min(busy, whole);
      }
    }
    return most;
  };
  const PipeTimes busy{busiest({Pipe::Mac}), busiest({Pipe::Vec}),
                       busiest({Pipe::Mte1, Pipe::Mte2, Pipe::Mte3, Pipe::Fixpipe}),
                       busiest({Pipe::Scalar})};
  if (busy.cube + busy.vector + busy.memory + busy.scalar == 0) return std::nullopt;
  return busy;
}

std::string_view KernelEfficiency::bound() const {
  constexpr std::array kNames{"cube", "vector", "memory"};
  const std::array busy{cube, vector, memory};
  const auto* const most = std::ranges::max_element(busy);
  if (2 * *most >= totals.time) return kNames.at(most - busy.begin());
  return 2 * scalar >= totals.time ? "scalar" : "latency";
}

Efficiency measure_efficiency(const Profile& profile) {
  std::map<std::array<std::string, 3>, KernelEfficiency> kernels;
  for (const Rank& rank : profile.ranks) {
    std::vector<KernelEfficiency*> of_group(rank.counted.empty() ? 0 : rank.tasks.size());
    for (const auto& [start, time, index, busy] : rank.counted) {
      KernelEfficiency*& kernel = of_group[index];
      if (kernel == nullptr) {
        const Group& group = rank.tasks[index];
        kernel = &kernels
                      .try_emplace({group.name, group.op_type, group.shapes},
                                   KernelEfficiency{group.name, group.op_type, group.shapes})
                      .first->second;
      }
      kernel->totals += {1, static_cast<double>(time), time};
      kernel->cube += busy.cube;
      kernel->vector += busy.vector;
      kernel->memory += busy.memory;
      kernel->scalar += busy.scalar;
      kernel->gain += std::max(
          static_cast<double>(time) - std::max({busy.cube, busy.vector, busy.memory}), 0.0);
    }
  }

  Efficiency efficiency;
  std::map<std::string_view, BoundLine> bounds;
  for (auto& [key, kernel] : kernels) {
    BoundLine& line = bounds.try_emplace(kernel.bound(), BoundLine{kernel.bound()}).first->second;
    line.totals += kernel.totals;
    line.gain += kernel.gain;
    efficiency.totals += kernel.totals;
    efficiency.gain += kernel.gain;
    efficiency.kernels.push_back(std::move(kernel));
  }
  for (const auto& [name, line] : bounds) efficiency.bounds.push_back(line);
  std::ranges::stable_sort(efficiency.bounds, std::greater(),
                           [](const BoundLine& line) { return line.totals.time; });
  std::ranges::stable_sort(efficiency.kernels, std::greater(), &KernelEfficiency::gain);
  return efficiency;
}

}  // namespace npukit::profile
