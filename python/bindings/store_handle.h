// A Store as Python holds it.
#pragma once

#include <memory>
#include <span>

#include "calls.h"
#include "npukit/store.h"

namespace npukit::python {

// A Store that one thread may close while others are still in calls to it. The GIL guards it.
class StoreHandle {
 public:
  explicit StoreHandle(std::shared_ptr<Store> store = {});
  StoreHandle(const StoreHandle&) = delete;
  StoreHandle& operator=(const StoreHandle&) = delete;
  ~StoreHandle();

  // At exit, so that a pool goes with its last client even if nobody closed it.
  static void close_all();
  void close();
  void share(std::shared_ptr<Store> store) { store_ = std::move(store); }
  [[nodiscard]] bool is_open() const { return store_ != nullptr; }

  // For calls that cannot wait and take less time than handing over the GIL. Raises if closed.
  [[nodiscard]] Store& quick() const;

  // Runs action(store) without the GIL. Raises if closed.
  template <typename Action>
  auto call(Action action) const {
    std::shared_ptr<Store> store = shared();
    return without_gil([&] {
      const std::shared_ptr<Store> held = std::move(store);
      return action(*held);
    });
  }

  // Raises if closed.
  [[nodiscard]] const std::shared_ptr<Store>& shared() const;

  // It never waits, since it asks no other tier.
  [[nodiscard]] std::optional<ObjectInfo> info_in_pool(std::string_view key) const;
  // These keep the GIL for a small hit in the pool's memory, and let go for whatever may wait.
  [[nodiscard]] Result<bool> exists(std::string_view key) const;
  [[nodiscard]] Result<std::optional<ObjectInfo>> info(std::string_view key) const;
  // Values as new bytes objects.
  [[nodiscard]] Result<nb::bytes> get_bytes(std::string_view key) const;
  [[nodiscard]] std::vector<Result<nb::bytes>> get_bytes(
      std::span<const std::string_view> keys) const;

  // It is a failure if the pool was opened under an empty name.
  Status may_clear;

 private:
  [[nodiscard]] bool has_other_tiers() const;
  // SizeMismatch for a key that gets another value meanwhile.
  [[nodiscard]] std::vector<Result<nb::bytes>> try_get(
      std::span<const std::string_view> keys) const;

  std::shared_ptr<Store> store_;
  mutable std::uint32_t forks_seen_;
};

}  // namespace npukit::python
