// The one interface to accelerators. Each back end has a folder: ascend, cuda and host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit::device {

// AscendCL's limit on one batch.
inline constexpr std::size_t kMaxBatchCopies = 4096;

enum class CopyKind { HostToDevice, DeviceToHost };

struct Copy {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::size_t size = 0;
};

struct CopyFailure {
  Error error;
  // The copy that the runtime refused, if it blames one. The others may be tried again.
  std::optional<std::size_t> culprit;
  // The runtime did not confirm that it has stopped, so it may yet touch both sides of any copy.
  bool may_be_in_flight = false;
};

struct MemoryInfo {
  std::uint64_t free_bytes = 0;
  std::uint64_t total_bytes = 0;
};

struct OptionalCall {
  std::string_view name;
  bool found = false;
};

// The vendor's library, as it was loaded.
struct LibraryInfo {
  std::string path;
  std::optional<std::string> version;
  std::vector<OptionalCall> optional_calls;
};

// Only a program that owns its process may finalise the vendor's runtime: that ends it for all.
enum class Finalise { No, Yes };

// One device, while it is current on the calling thread. Buffer (buffer.h) owns what these return.
class Context {
 public:
  virtual ~Context() = default;

  // Such as "Ascend910B3". Empty if the runtime does not tell.
  virtual std::string model() { return {}; }
  virtual Result<MemoryInfo> memory_info() = 0;
  virtual Result<std::byte*> allocate(std::size_t size) = 0;
  virtual Status free(std::byte* memory) = 0;
  // Host memory that the device can reach by DMA.
  virtual Result<std::byte*> allocate_pinned(std::size_t size) = 0;
  virtual Status free_pinned(std::byte* memory) = 0;
  // After a copy that may be in flight: the memory is kept at least until the device has stopped.
  virtual Status free_pinned_later(std::byte* memory) { return free_pinned(memory); }
  // Makes page-aligned host memory reachable by DMA. Many hosts refuse.
  virtual Status register_host(std::span<std::byte> memory) = 0;
  virtual Status unregister_host(std::byte* memory) = 0;

  // Does 1 to kMaxBatchCopies non-empty copies in any order, and waits for them. It does not wait
  // for work that the application has queued on its own streams.
  virtual tl::expected<void, CopyFailure> copy(CopyKind kind, std::span<const Copy> copies) = 0;

  // Whether copy_pageable() is as fast as a copy to registered memory, where it works.
  [[nodiscard]] virtual bool prefers_pageable() const { return false; }
  // As copy(), for host memory that is neither pinned nor registered. It tries no slower way. After
  // a failure nothing is in flight, and any of the copies may have been done.
  virtual Status copy_pageable(CopyKind /*kind*/, std::span<const Copy> /*copies*/) {
    return tl::unexpected(
        Error{ErrorCode::Unsupported, "this runtime copies only to pinned memory"});
  }
};

// Thread-safe. It shares the vendor's runtime with the application, and finalises it only on
// request. Once it has met a device, it refuses to use one in a forked child.
class Runtime {
 public:
  using Work = std::function<Status(Context&)>;

  virtual ~Runtime() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  // False for the host back end, whose one "device" is the host's own memory.
  [[nodiscard]] virtual bool is_accelerator() const { return true; }

  [[nodiscard]] virtual LibraryInfo library() const { return {}; }

  // These three open no device.
  virtual Result<int> device_count() = 0;
  // Nothing for host memory, pinned or not.
  virtual Result<std::optional<int>> device_of(const void* pointer) = 0;
  // Such as "0000:C1:00.0". Nothing when unsure.
  virtual std::optional<std::string> pci_address(int device) = 0;

  // Runs `work` with `device` current, and waits for it. The device is opened on first use and
  // stays open. The caller's current device, or lack of one, is left as it was, for which `work`
  // may have to run on another thread. Calls may nest, and may overlap another thread's graph
  // capture.
  virtual Status with_device(int device, const Work& work) = 0;

  // Sets how the calling thread treats other threads' graph captures, and returns what was set. The
  // numbers are the vendors'. with_device() needs none of this; a framework's own calls may.
  virtual std::uint32_t exchange_capture_mode(std::uint32_t mode) { return mode; }

  // Gives back one device, if it is open. No call on it may be under way.
  virtual Status close_device(int /*device*/) { return {}; }

  // Gives back the devices, as the destructor would, and the reference to the vendor's runtime.
  // Every step is tried, and the first failure is returned. It must be the last call, with none
  // under way.
  virtual Status close(Finalise /*finalise*/) { return {}; }
};

// Loads "ascend", "cuda" or "host". Loading initialises nothing.
Result<std::unique_ptr<Runtime>> load_runtime(std::string_view name);

// The back end for this machine: one whose library the process has loaded, else one that has a
// device node in `dev`, else "host".
std::string_view detect_runtime(const std::string& dev = "/dev");

// The name in NPUKIT_RUNTIME, else the detected one.
std::string default_runtime_name();

// That back end. The first answer stands for the life of the process, be it the loader's error.
Result<Runtime*> default_runtime();

// The NUMA node near a device of the default runtime, if it is known. It opens no device.
std::optional<int> numa_node_of_device(int device);

}  // namespace npukit::device
