// The simulated hardware, and the rules that both vendors' runtimes share.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace npukit::sim {

enum class Reason {
  Invalid,
  Uninitialised,
  NoSuchDevice,
  NoContext,
  WrongContext,
  Capturing,
  Unsupported,
  OutOfMemory,
  Driver,
};

// Thrown inside the simulator. Each front end turns it into its vendor's code.
struct Refusal : std::exception {
  Refusal(Reason kind, const char* words) : reason(kind), why(words) {}
  Reason reason;
  const char* why;
};

inline void require(bool holds, Reason reason, const char* why) {
  if (!holds) throw Refusal(reason, why);
}

enum class Kind { Device, Pinned, Registered, Pageable };

struct Place {
  Kind kind = Kind::Pageable;
  int device = 0;
  std::byte* bytes = nullptr;  // Where the simulator itself can reach it.
};

// A checked copy between the host and a device.
struct Move {
  Place to;
  Place from;
  std::size_t size = 0;

  [[nodiscard]] bool to_device() const { return to.kind == Kind::Device; }
  [[nodiscard]] const Place& host_side() const { return to_device() ? from : to; }
  [[nodiscard]] const Place& device_side() const { return to_device() ? to : from; }
};

// Contexts and streams. A value is never used twice, so a stale one is always caught.
using Handle = void*;

// Thread-safe.
class Machine {
 public:
  static constexpr int kMaxDevices = 16;
  static constexpr std::size_t kDeviceBytes = std::size_t{64} << 30;

  Machine();

  // False if it was on already.
  bool power_on();
  void power_off();
  // Refuses before power_on(), and in a forked child after it.
  void require_on() const;
  [[nodiscard]] int device_count() const { return device_count_; }
  int count(std::string_view what);

  // The last release frees all that belongs to the device.
  Handle retain(int device);
  void release(int device);
  int device_of(Handle context);

  // The address of Kind::Device memory faults when the host touches it.
  void* allocate(Kind kind, int device, std::size_t size);
  void register_host(int device, void* memory, std::size_t size);
  void free(Kind kind, void* memory);
  std::size_t free_bytes(int device);
  // Refuses a range that runs out of the buffer that it starts in.
  Place locate(const void* pointer, std::size_t size);

  Move check_copy(void* to, const void* from, std::size_t size);
  // Each direction of each device does one thing at a time, beside whatever the host does.
  void land(std::span<const Move> moves);

  Handle create_stream(int device);
  // A copy of pageable memory blocks instead.
  void enqueue(Handle stream, int device, const Move& move);
  void synchronize(Handle stream, int device);
  void abort(Handle stream, int device);
  void destroy_stream(Handle stream, int device);

  // AscendCL counts these. Powering off zeroes them.
  std::atomic<int> initialisations{0};

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* memory) const;
  };
  using Mapping = std::unique_ptr<std::byte, Unmap>;

  struct Buffer {
    Place place;
    std::size_t size;
    Mapping backing;
    Mapping address;
  };
  struct Stream {
    int device;
    std::vector<Move> queued;
  };
  struct Device {
    int references = 0;
    Handle context = nullptr;
    std::array<std::atomic_flag, 2> busy;  // By direction.
  };

  static Mapping map(void* hint, std::size_t size, int protection);
  Handle new_handle() { return reinterpret_cast<Handle>(last_handle_ += 16); }
  void close(int device);
  Stream& stream_of(Handle stream, int device);
  [[nodiscard]] std::size_t cost_of(std::size_t size) const;
  std::size_t used_bytes(int device) const;

  const int device_count_;
  const std::string broken_device_;
  const std::string taken_file_;
  const bool has_overhead_;
  const bool corrupts_;
  int reclaimed_buffers_ = 0;
  std::atomic<pid_t> owner_{0};
  std::mutex mutex_;
  std::array<Device, kMaxDevices> devices_;
  std::map<const std::byte*, Buffer> buffers_;
  std::map<Handle, Stream> streams_;
  std::uintptr_t last_handle_ = 0;
  // Inside the Ascend driver's range. It is only a hint: TSan has that range, and overrides it.
  std::uintptr_t next_address_ = 0x1240'0000'0000;
};

Machine& machine();

}  // namespace npukit::sim
