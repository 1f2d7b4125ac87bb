// Dealing a batch out to hosts, and asking them all at once.
#pragma once

#include <algorithm>
#include <functional>
#include <future>
#include <system_error>
#include <vector>

#include "base/thread.h"
#include "store/cluster/links.h"

namespace npukit::store {

// A task on a thread of its own, which ends before this does. If no thread can be had, the
// constructor does the task.
template <typename T>
class Beside {
 public:
  explicit Beside(std::function<T()> action) {
    const auto task = std::make_shared<std::packaged_task<T()>>(std::move(action));
    outcome_ = task->get_future();
    try {
      thread_ = start_thread("npukit-errand", [task](const std::stop_token&) { (*task)(); });
    } catch (const std::system_error&) {
      (*task)();
    }
  }
  T get() { return outcome_.get(); }

 private:
  std::future<T> outcome_;
  std::jthread thread_;
};

class Errands {
 public:
  void add(Host& host, std::uint32_t item) {
    auto errand = std::ranges::find(errands_, &host, &Errand::host);
    if (errand == errands_.end()) errand = errands_.insert(errand, {&host, {}});
    errand->items.push_back(item);
  }
  [[nodiscard]] bool empty() const { return errands_.empty(); }

  // Calls run(host, items) for each host, side by side, so that silent hosts cost one wait in all.
  template <typename Run>
  void run(Run run_one) const {
    if (errands_.empty()) return;
    std::vector<Beside<void>> others;
    for (const Errand& errand : std::span(errands_).subspan(1)) {
      others.emplace_back([&] { run_one(*errand.host, std::span(errand.items)); });
    }
    run_one(*errands_.front().host, std::span(errands_.front().items));
    for (Beside<void>& other : others) other.get();
  }

 private:
  struct Errand {
    Host* host;
    std::vector<std::uint32_t> items;
  };

  std::vector<Errand> errands_;
};

}  // namespace npukit::store
