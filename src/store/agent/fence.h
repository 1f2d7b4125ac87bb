// A host that may have missed a removal must not serve the values that it could concern. The fence
// hides those from other hosts, and those on the disk from the host's own clients too.
#pragma once

#include <atomic>

#include "store/tiers/remote/directory/registrar.h"

namespace npukit::store {

// It is thread-safe. It hides nothing until it is raised.
class Fence {
 public:
  void raise() { lease_end_ = Deadline(); }
  void follow(const SyncStatus& status) {
    hidden_until_ = status.hidden_until;
    lease_end_ = status.until;
  }
  // No other host can finish a removal until then, lease or not.
  void open_disk_until(Deadline end) { disk_open_until_ = end; }

  // These give the time of the latest put that is hidden, or 0.
  [[nodiscard]] WallTime for_peers() const { return hidden_unless(lease_end_); }
  [[nodiscard]] WallTime for_own_disk() const {
    return hidden_unless(std::max<Deadline>(lease_end_, disk_open_until_));
  }

 private:
  [[nodiscard]] WallTime hidden_unless(Deadline end) const {
    return Clock::now() < end ? hidden_until_.load() : kEndOfTime;
  }

  std::atomic<Deadline> lease_end_{Deadline::max()};
  std::atomic<Deadline> disk_open_until_{Deadline()};
  std::atomic<WallTime> hidden_until_{0};
};

// Serves a backend to one audience, as far as the fence allows.
class FencedBackend final : public Backend {
 public:
  enum class Audience { OwnClients, Peers };

  FencedBackend(Backend& inner, const Fence& fence, Audience audience)
      : inner_(inner), fence_(fence), audience_(audience) {}

  std::vector<std::optional<CopyInfo>> describe(Keys keys) override;
  std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) override;
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override;
  std::vector<Status> commit(std::span<const Incoming> values) override {
    return inner_.commit(values);
  }
  std::vector<Status> remove(Removals removals, RemovalScope scope) override;
  std::vector<Status> retain(Keys keys, std::chrono::milliseconds duration) override;
  Listing list(Keys keys, std::uint64_t page) override;
  std::vector<Status> copy_from(std::uint64_t pool_id, Keys keys) override {
    return inner_.copy_from(pool_id, keys);
  }
  std::vector<Status> act(Action action, Keys keys) override;
  [[nodiscard]] std::uint64_t capacity() const override { return inner_.capacity(); }

 private:
  // Gives `hidden` for each key whose value is behind the fence, and call(keys) for the others.
  template <typename Answer, typename Call>
  std::vector<Answer> unless_hidden(Keys keys, const Answer& hidden, Call call);

  Backend& inner_;
  const Fence& fence_;
  const Audience audience_;
};

}  // namespace npukit::store
