#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "device/buffer.h"
#include "store/core/copy/device_batch.h"

namespace npukit::store {

class CopyThreads;
class HostCopier;

// A plan is cut into chunks, which pass through a ring of pinned slots. Each slot has a thread that
// takes the next chunk and does both of its copies, so that the device fills or drains one slot
// while the host works on another, and no thread waits for another's turn.
//
// Thread-safe. Each call in progress has a ring to itself; rings are made on demand, and kept.
class Staging {
 public:
  explicit Staging(HostCopier& host);
  ~Staging();

  Status prepare(device::Runtime& runtime, int device);
  void copy(device::Runtime& runtime, int device, Direction direction,
            std::span<const Transfer> plan, int numa_node, FaultList& faults);

 private:
  // It also starts the helper threads.
  Result<device::Buffer> take_ring(device::Runtime& runtime, int device);
  void keep_ring(int device, device::Buffer ring);

  HostCopier& host_;
  std::mutex mutex_;
  std::map<int, std::vector<device::Buffer>> idle_rings_;  // The key is the device.
  std::size_t slots_ = 0;
  std::unique_ptr<CopyThreads> helpers_;
};

}  // namespace npukit::store
