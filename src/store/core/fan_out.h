#pragma once

#include <algorithm>
#include <functional>
#include <future>
#include <system_error>
#include <vector>

#include "base/thread.h"
#include "store/core/indices.h"

namespace npukit::store {

// This is a task on a thread of its own, which ends before this object does. If no thread can be
// started, the constructor runs the task.
template <typename T>
class BackgroundTask {
 public:
  explicit BackgroundTask(std::function<T()> action) {
    const auto task = std::make_shared<std::packaged_task<T()>>(std::move(action));
    outcome_ = task->get_future();
    try {
      thread_ = start_thread("npukit-task", [task](const std::stop_token&) { (*task)(); });
    } catch (const std::system_error&) {
      (*task)();
    }
  }
  T get() { return outcome_.get(); }

 private:
  std::future<T> outcome_;
  std::jthread thread_;
};

// Calls that could involve every host of a large cluster ask this many at a time.
inline constexpr std::size_t kHostsAtOnce = 32;

// Calls run(item) for the items in parallel, in groups of at most `at_once`.
template <typename Items, typename Run>
void for_each_at_once(Items& items, Run run, std::size_t at_once = SIZE_MAX) {
  for (std::span left(items); !left.empty();) {
    const auto group = left.first(std::min(left.size(), at_once));
    left = left.subspan(group.size());
    std::vector<BackgroundTask<void>> others;
    for (auto& item : group.subspan(1)) others.emplace_back([&] { run(item); });
    run(group.front());
    for (BackgroundTask<void>& other : others) other.get();
  }
}

template <typename Target>
class FanOut {
 public:
  void add(Target& target, std::uint32_t index) {
    auto request = std::ranges::find(requests_, &target, &TargetRequest::target);
    if (request == requests_.end()) request = requests_.insert(request, {&target, {}});
    request->indices.push_back(index);
  }
  [[nodiscard]] bool empty() const { return requests_.empty(); }

  // Calls ask(target, indices) for all targets in parallel, so silent ones cost one timeout in all.
  template <typename Ask>
  void run(Ask ask) const {
    for_each_at_once(requests_, [&](const TargetRequest& request) {
      ask(*request.target, Indices(request.indices));
    });
  }

 private:
  struct TargetRequest {
    Target* target;
    std::vector<std::uint32_t> indices;
  };

  std::vector<TargetRequest> requests_;
};

}  // namespace npukit::store
