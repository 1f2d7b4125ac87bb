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
        thread_(start_thread("npukit-member", [this](const std::stop_token& stop) { run(stop); })) {
  }

  void update(std::span<const Change> changes) override { publisher_.update(changes); }
  bool flush(Deadline deadline) override { return publisher_.flush(deadline); }
  Status refresh(Deadline deadline) override {
    NPUKIT_TRY(ask({}, deadline));
    return {};
  }
  Result<LogProgress> log(Removals removals, Deadline deadline) override {
    return ask({true, {removals.begin(), removals.end()}}, deadline);
  }
  [[nodiscard]] RegistrarStats stats() const override {
    RegistrarStats stats = publisher_.stats();
    const std::lock_guard lock(mutex_);
    if (!shard_problem_.empty()) stats.shard_problem = shard_problem_;
    return stats;
  }

 private:
  struct Waiter {
    Membership::RoundRequest wanted;
    std::optional<Result<LogProgress>> outcome;
  };

  // Waits for a whole round that begins after now.
  Result<LogProgress> ask(Membership::RoundRequest wanted, Deadline deadline) {
    const auto request = std::make_shared<Waiter>(Waiter{std::move(wanted)});
    std::unique_lock lock(mutex_);
    requests_.push_back(request);
    asked_.notify_one();
    if (Clock::wait_until(answered_, lock, deadline,
                          [&] { return request->outcome.has_value(); })) {
      return *request->outcome;
    }
    std::erase(requests_, request);
    return fail(ErrorCode::Unreachable, "the directory at {} did not answer in time",
                options_.directory.shown());
  }

  void run(const std::stop_token& stop) {
    Membership membership(options_, listener_, publisher_, sweeper_, stop);
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      const auto requests = std::exchange(requests_, {});
      Membership::RoundRequest wanted;
      for (const auto& request : requests) {
        wanted.read_members = wanted.read_members || request->wanted.read_members;
        std::ranges::copy(request->wanted.removals, std::back_inserter(wanted.removals));
      }
      lock.unlock();
      const Result<LogProgress> outcome = membership.run_round(wanted).map(
          [&] { return wanted.read_members ? membership.progress() : LogProgress{}; });
      std::string shard_problem = membership.shard_problem();
      lock.lock();
      shard_problem_ = std::move(shard_problem);
      for (const auto& request : requests) request->outcome = outcome;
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
  Sweeper sweeper_;
  Publisher publisher_;
  mutable std::mutex mutex_;
  std::string shard_problem_;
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
