// Working out when each step ran on the device. Both classes give entries of Content::Steps.
#pragma once

#include <map>
#include <set>

#include "npukit/error.h"
#include "profile/read/entry.h"

namespace npukit::profile {

// For a table, which gives each task's step.
class ListedSteps {
 public:
  // Names the step of the tasks that follow, if they have one.
  void turn_to(std::optional<int> device, std::optional<std::int64_t> step) {
    current_ = step ? &steps_[{device, *step}] : nullptr;
  }
  void add(Nanoseconds start) {
    if (current_ == nullptr) return;
    current_->first = std::min(current_->first, start);
    current_->last = std::max(current_->last, start);
  }
  void visit_all(const Visit& visit) const;

 private:
  struct Starts {
    Nanoseconds first = INT64_MAX;
    Nanoseconds last = -1;
  };

  std::map<std::pair<std::optional<int>, std::int64_t>, Starts> steps_;
  Starts* current_ = nullptr;
};

// For a timeline or a database, whose steps are the host's. The device lags behind the host, so a
// step goes on until the last task that it launched has started, as in torch_npu's own tables.
class HostSteps {
 public:
  // All steps come before the first launch.
  void add_step(std::int64_t id, Nanoseconds start, Nanoseconds end);
  void add_launch(Nanoseconds host_time, Nanoseconds task_start);
  [[nodiscard]] bool empty() const { return steps_.empty(); }
  // Gives each step once for each device, so it refuses more devices than a host can have.
  [[nodiscard]] Status visit_all(const std::string& path, const Process& process,
                                 const std::set<std::optional<int>>& devices,
                                 const Visit& visit) const;

 private:
  struct Marked {
    std::int64_t id;
    Nanoseconds host_end;
    Nanoseconds device_end;
    std::optional<Nanoseconds> first_task;
  };

  std::map<Nanoseconds, Marked> steps_;  // By start.
  // The step of the launch before, which is nearly always that of the next one too.
  std::pair<const Nanoseconds, Marked>* latest_ = nullptr;
};

}  // namespace npukit::profile
