// A Holder on the heap, whose calls a test can intercept.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "store/core/backend.h"

namespace npukit::test {

class MemoryBackend final : public store::Backend {
 public:
  static constexpr std::uint64_t kCapacity = std::uint64_t{256} << 20;

  // Replaces what is there, under a new serial.
  std::uint64_t put(const std::string& key, std::string bytes);
  std::optional<std::string> get(const std::string& key);
  // Changes the bytes in place, as a pool does when it reuses their memory.
  void scribble_on(const std::string& key);

  std::vector<std::optional<store::CopyInfo>> describe(store::Keys keys) override;
  std::vector<std::optional<store::Held>> hold(store::Keys keys, store::Purpose purpose) override;
  std::vector<Result<store::Incoming>> reserve(store::Keys keys,
                                               std::span<const std::uint64_t> sizes) override;
  std::vector<Status> commit(std::span<const store::Incoming> values) override;
  std::vector<Status> remove(store::Removals removals, store::RemovalScope scope) override;
  std::vector<Status> act(store::Action action, store::Keys keys) override;
  [[nodiscard]] std::uint64_t capacity() const override { return kCapacity; }

  // Set these before the server starts.
  std::function<void(store::Keys)> before_hold;
  std::function<void(store::Keys)> before_reserve;
  std::function<void()> before_commit;
  std::atomic<int> pins{0};
  std::atomic<int> reservations{0};
  std::atomic<int> reads{0};

 private:
  struct Value {
    std::shared_ptr<std::string> bytes;
    std::uint64_t serial = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Value, std::less<>> values_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace npukit::test
