// The devices that a runtime has opened.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/errors.h"
#include "device/process_guard.h"

namespace npukit::device {

inline constexpr int kMaxDevices = 64;

inline Status check_device_id(int device) {
  if (device >= 0 && device < kMaxDevices) return {};
  return fail(ErrorCode::InvalidArgument, "there is no device {}: ids run from 0 to {} at most",
              device, kMaxDevices - 1);
}

// Opening a device takes about a second, so each has its own lock.
template <typename DeviceContext>
class ContextTable {
 public:
  // `open` returns Result<std::unique_ptr<DeviceContext>>. After a failure it is called again.
  template <typename Open>
  Result<DeviceContext*> get(int device, Open open) {
    NPUKIT_TRY(check_device_id(device));
    Slot& slot = slots_[device];
    const std::scoped_lock lock(slot.mutex);
    if (!slot.context) {
      NPUKIT_ASSIGN(slot.context, open());
      slot.open = true;
      ProcessGuard::watch_for_exit();
    }
    return slot.context.get();
  }

  [[nodiscard]] bool is_open(int device) const {
    return check_device_id(device) && slots_[device].open;
  }

  [[nodiscard]] std::vector<int> open_devices() const {
    std::vector<int> devices;
    for (int device = 0; device < kMaxDevices; ++device) {
      if (slots_[device].open) devices.push_back(device);
    }
    return devices;
  }

  // The device's context must be idle, and stay so.
  void forget(int device) {
    slots_[device].open = false;
    slots_[device].context.reset();
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::unique_ptr<DeviceContext> context;
    std::atomic<bool> open{false};
  };

  std::array<Slot, kMaxDevices> slots_;
};

}  // namespace npukit::device
