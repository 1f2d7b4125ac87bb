#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "npukit/error.h"
#include "npukit/store.h"
#include "store/core/copy/transfer.h"

namespace npukit::device {
class Runtime;
}

namespace npukit::store {

class HostCopier;

// An arena is copied to directly if the runtime takes pageable memory, or agrees to register it.
// Any other, and a batch that is refused, goes through pinned staging memory. It is thread-safe. It
// does not survive a fork: the child must not use or destroy it.
class DeviceCopier {
 public:
  struct Arena {
    std::span<std::byte> memory;  // It is page-aligned, or empty if it is not mapped.
    int numa_node = 0;
    // It rises, above that of every other arena, when a resize has changed the arena's pages.
    std::uint64_t version = 0;
    std::atomic<std::uint32_t>* registered = nullptr;  // If there is one, registering sets it.
  };

  struct Fault {
    std::uint32_t item = 0;
    Error error;
    // The runtime did not confirm that it has stopped touching the item's part of the pool.
    bool may_be_in_flight = false;
  };

  // Uses the default runtime, and loads it only when it is needed.
  explicit DeviceCopier(HostCopier& host);
  DeviceCopier(HostCopier& host, device::Runtime& runtime);
  // Must run before the arenas are unmapped. Safe at exit, and after the runtime was finalised.
  ~DeviceCopier();

  // Returns the device that holds `pointer`, or nothing if it is to be copied as host memory. Where
  // there is an accelerator, Memory::Device with any other pointer is an error. It opens no device.
  Result<std::optional<int>> locate(const void* pointer, Memory memory);

  // All transfers are on `device`, and Transfer::arena indexes `arenas`. Gives one Fault for each
  // item that failed, by rising item. The other items are complete.
  std::vector<Fault> copy(int device, Direction direction, std::span<const Transfer> plan,
                          std::span<const Arena> arenas);

  // Does now what the first copy would: opens the device, registers the arenas, sets up staging.
  Status prepare(int device, std::span<const Arena> arenas);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace npukit::store
