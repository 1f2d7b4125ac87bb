// Reserving device memory, and seeing who else does.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit {

// How much to hold on each device.
struct HoldAmount {
  enum class Kind {
    Bytes,    // Exactly `bytes`.
    Percent,  // `percent` of the device's total memory, rounded down to a byte.
    Leave,    // All of its free memory but `bytes`.
  };

  static HoldAmount exactly(std::uint64_t size) { return {Kind::Bytes, size}; }
  static HoldAmount percent_of_total(double share) { return {Kind::Percent, 0, share}; }
  static HoldAmount all_but(std::uint64_t size) { return {Kind::Leave, size}; }
  // Reads "28G" or "90%".
  static Result<HoldAmount> parse(std::string_view text);

  Kind kind = Kind::Bytes;
  std::uint64_t bytes = 0;
  double percent = 0;
};

struct HoldOptions {
  HoldAmount amount;
  // As this process sees them. Empty: all that it sees.
  std::vector<int> devices;
  // The most that one allocation takes.
  std::uint64_t chunk_bytes = std::uint64_t{512} << 20;
  // Take memory as it comes free, instead of falling short. With Kind::Leave, go on doing so for as
  // long as the hold lasts.
  bool wait = false;
  // With `wait`: how long until a device that is still waiting falls short.
  std::optional<std::chrono::milliseconds> timeout;
  // Release every device as soon as one falls short or fails.
  bool strict = true;
  // "ascend", "cuda" or "host". Empty: $NPUKIT_RUNTIME, else the one that this machine has.
  std::string runtime;
  // Shown by list_holds(), to every user of the host. At most 200 bytes.
  std::string label;
  // Finalise the vendor's runtime on release, if this hold initialised it. That ends it for the
  // whole process, so it suits only programs that do nothing else with devices.
  bool finalise_runtime = false;
  // Unless 0, hold only this many of `devices`: any that have the memory, all at once or none.
  // Nothing is held while it waits.
  int count = 0;
};

enum class HoldState {
  Filling,
  Waiting,   // For memory to come free.
  Held,      // All that was asked.
  Short,     // It did not get all. It keeps what it got until the hold is released.
  Failed,    // The same, for a cause other than a lack of memory.
  Released,  // After Held.
};

// "filling", "waiting" and so on.
const char* to_string(HoldState state);

struct DeviceHold {
  int device = 0;
  HoldState state = HoldState::Filling;
  std::uint64_t requested_bytes = 0;
  std::uint64_t held_bytes = 0;  // Now, so 0 after a release.
  // The device's own figures, when the hold last asked for them.
  std::uint64_t free_bytes = 0;
  std::uint64_t total_bytes = 0;
  std::string problem;  // Why it is Short or Failed.
};

// Memory on some devices, until release(), the destructor or release_hold(). Any thread may call.
// It leaves the application's current device and its use of the runtime as they were. In a forked
// child it holds nothing, and release() does nothing.
class Hold {
 public:
  // Fills the devices, and waits for that. If `strict`, a shortfall is the error of status().
  static Result<Hold> acquire(const HoldOptions& options);
  // Returns once the runtime is loaded. Threads of its own fill all the devices at once.
  static Result<Hold> start(const HoldOptions& options);

  Hold(Hold&&) noexcept;
  Hold& operator=(Hold&&) noexcept;
  ~Hold();

  // True once no device is Filling or Waiting, and a strict shortfall has been released.
  [[nodiscard]] bool wait_until_settled(std::chrono::milliseconds timeout) const;
  // Success only if every device got all that was asked. Otherwise it names each that did not, with
  // OutOfMemory for a shortfall, or Busy while some are still filling.
  [[nodiscard]] Status status() const;
  // By rising device. With a `count`, all candidates until it has picked, and then only those.
  [[nodiscard]] std::vector<DeviceHold> devices() const;
  [[nodiscard]] bool is_released() const;
  [[nodiscard]] const std::string& id() const;
  [[nodiscard]] const std::string& runtime() const;

  // Stops filling, frees everything and closes the devices. Every step is tried, and the first
  // failure is returned. It may be called again.
  Status release();

 private:
  class Holder;
  struct Delete {
    void operator()(Holder* holder) const;
  };
  explicit Hold(std::unique_ptr<Holder, Delete> holder);
  std::unique_ptr<Holder, Delete> holder_;
};

struct HoldListing {
  struct Device {
    int device = 0;
    // Its name outside the holder's ASCEND_RT_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES.
    std::string host_device;
    std::string state;  // As to_string(HoldState) gives it.
    std::uint64_t requested_bytes = 0;
    std::uint64_t held_bytes = 0;
  };

  std::string id;
  std::uint32_t uid = 0;
  std::string user;
  std::int64_t pid = 0;      // In the holder's own namespace.
  std::int64_t started = 0;  // Seconds since 1970.
  std::string runtime;
  std::string label;
  std::vector<Device> devices;
};

// The live holds of all users, oldest first. They are recorded in $NPUKIT_HOLD_DIR, else /dev/shm.
Result<std::vector<HoldListing>> list_holds();

// Asks a hold to release, and waits until it has. No signal is sent. PermissionDenied if it is
// another user's, unless the caller is root. After Timeout the request still stands.
Status release_hold(std::string_view id,
                    std::chrono::milliseconds timeout = std::chrono::seconds(30));

}  // namespace npukit
