#include "profile/read/step_marks.h"

#include "base/errors.h"

namespace npukit::profile {

void ListedSteps::visit_all(const Visit& visit) const {
  for (const auto& [key, starts] : steps_) {
    Entry entry{.content = Content::Steps, .step = key.second, .device = key.first};
    if (starts.last >= 0) {
      entry.start = starts.first;
      entry.time = starts.last - starts.first + 1;
    }
    visit(entry);
  }
}

void HostSteps::add_step(std::int64_t id, Nanoseconds start, Nanoseconds end) {
  if (start >= 0 && start < end) steps_.insert({start, {id, end, end}});
}

void HostSteps::add_launch(Nanoseconds host_time, Nanoseconds task_start) {
  if (latest_ == nullptr || host_time < latest_->first || host_time >= latest_->second.host_end) {
    const auto next = steps_.upper_bound(host_time);
    if (next == steps_.begin()) return;
    latest_ = &*std::prev(next);
  }
  Marked& step = latest_->second;
  if (host_time >= step.host_end) return;
  step.device_end = std::max(step.device_end, task_start + 1);
  step.first_task = std::min(step.first_task.value_or(task_start), task_start);
}

Status HostSteps::visit_all(const std::string& path, const Process& process,
                            const std::set<std::optional<int>>& devices, const Visit& visit) const {
  constexpr std::size_t kMaxDevices = 64;
  if (!empty() && devices.size() > kMaxDevices) {
    return fail(ErrorCode::Corrupt, "{} has steps on over {} devices of one process", path,
                kMaxDevices);
  }
  Nanoseconds taken = 0;
  for (auto at = steps_.begin(); at != steps_.end();) {
    const auto& [host_start, step] = *at++;
    // A graph's tasks can lead back to the step that captured it, however late they are replayed.
    const bool covers_next =
        at != steps_.end() && at->second.first_task && step.device_end >= at->second.device_end;
    const Nanoseconds start = std::max(host_start, taken);
    const Nanoseconds end = covers_next ? *at->second.first_task : step.device_end;
    if (end <= start) continue;
    taken = end;
    for (const std::optional<int>& device : devices) {
      visit({.content = Content::Steps,
             .process = &process,
             .step = step.id,
             .device = device,
             .start = start,
             .time = taken - start});
    }
  }
  return {};
}

}  // namespace npukit::profile
