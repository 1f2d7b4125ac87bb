#include "store/tiers/remote/directory/registrar.h"

#include "base/thread.h"
#include "store/tiers/remote/directory/membership.h"

namespace npukit::store {
namespace directory {
namespace {

class RedisRegistrar final : public Registrar {
 public:
  RedisRegistrar(RegistrarOptions options, RegistrarListener& listener)
      : options_(std::move(options)),
        listener_(listener),
        publisher_(collector_),
        thread_(start_thread("npukit-member", [this](const std::stop_token& stop) { run(stop); })) {
  }

  void update(std::span<const Change> changes) override { publisher_.update(changes); }
  bool flush(Deadline deadline) override { return publisher_.flush(deadline); }
  Status refresh(Deadline deadline) override { return ask({.deadline = deadline}); }
  Status raise_epoch(Deadline deadline) override {
    return ask({.deadline = deadline, .raises = true});
  }
  [[nodiscard]] RegistrarStats stats() const override { return publisher_.stats(); }

 private:
  struct Waiter {
    Deadline deadline;
    bool raises = false;
    std::optional<Status> outcome;
  };

  // Waits for a whole round that begins after now.
  Status ask(Waiter wanted) {
    const auto request = std::make_shared<Waiter>(std::move(wanted));
    std::unique_lock lock(mutex_);
    requests_.push_back(request);
    asked_.notify_one();
    if (Clock::wait_until(answered_, lock, request->deadline,
                          [&] { return request->outcome.has_value(); })) {
      return *request->outcome;
    }
    std::erase(requests_, request);
    return too_late();
  }

  [[nodiscard]] Failure too_late() const {
    return fail(ErrorCode::Unreachable, "the directory at {} did not answer in time",
                options_.directory.shown());
  }

  void run(const std::stop_token& stop) {
    Membership membership(options_, listener_, publisher_, collector_, stop);
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      const auto requests = std::exchange(requests_, {});
      Membership::RoundRequest wanted{.read_members = !requests.empty()};
      for (const auto& request : requests) {
        if (!request->raises) continue;
        wanted.raise_epoch_by = std::max(wanted.raise_epoch_by, std::optional(request->deadline));
      }
      lock.unlock();
      const Status status = membership.run_round(wanted);
      lock.lock();
      for (const auto& request : requests) {
        // Past its deadline, the epoch may have been left alone.
        request->outcome = Clock::now() < request->deadline ? status : too_late();
      }
      answered_.notify_all();
      Clock::wait_until(
          asked_, lock, Clock::now() + membership.pause(), [&] { return !requests_.empty(); },
          stop);
    }
    lock.unlock();
    publisher_.pause();
    membership.leave();
  }

  const RegistrarOptions options_;
  RegistrarListener& listener_;
  GarbageCollector collector_;
  Publisher publisher_;
  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::condition_variable answered_;
  std::vector<std::shared_ptr<Waiter>> requests_;
  std::jthread thread_;
};

}  // namespace
}  // namespace directory

std::unique_ptr<Registrar> Registrar::start(RegistrarOptions options, RegistrarListener& listener) {
  return std::make_unique<directory::RedisRegistrar>(std::move(options), listener);
}

}  // namespace npukit::store
