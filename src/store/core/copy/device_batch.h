#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "device/runtime.h"
#include "store/core/copy/device_copier.h"
#include "store/core/copy/transfer.h"

namespace npukit::store {

// Keeps the first error of each item. It is thread-safe.
class FaultList {
 public:
  void add(std::span<const Transfer> transfers, const Error& error, bool may_be_in_flight = false);
  // Removes the transfers of items that have failed.
  void drop_failed(std::vector<Transfer>& transfers) const;
  std::vector<DeviceCopier::Fault> take();

 private:
  mutable std::mutex mutex_;
  std::map<std::uint32_t, DeviceCopier::Fault> faults_;
};

// Makes one call for each device::kMaxBatchCopies transfers. Where the runtime blames one transfer,
// only its item fails; otherwise all items of that batch do. Transfer::pool points into the pool if
// `in_pool`, else into staging memory.
//
// Every failure goes to `faults`. The result is an error only if the device could not be stopped,
// and then the rest of the plan has been failed untried.
Status copy_in_batches(device::Context& context, Direction direction,
                       std::span<const Transfer> plan, bool in_pool, FaultList& faults);

// The same for pool memory that is not registered. An error there does not tell which side is at
// fault, so no item fails: a refused batch is added to `refused`, and the last error is returned.
Status copy_to_pageable(device::Context& context, Direction direction,
                        std::span<const Transfer> plan, std::vector<Transfer>& refused);

}  // namespace npukit::store
