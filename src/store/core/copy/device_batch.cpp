#include "store/core/copy/device_batch.h"

#include <algorithm>

#include "base/errors.h"

namespace npukit::store {
namespace {

device::CopyKind kind_of(Direction direction) {
  return direction == Direction::ToPool ? device::CopyKind::DeviceToHost
                                        : device::CopyKind::HostToDevice;
}

std::vector<device::Copy> copies_of(Direction direction, std::span<const Transfer> batch) {
  const bool to_pool = direction == Direction::ToPool;
  std::vector<device::Copy> copies;
  copies.reserve(batch.size());
  for (const Transfer& transfer : batch) {
    copies.push_back(to_pool ? device::Copy{transfer.pool, transfer.user, transfer.size}
                             : device::Copy{transfer.user, transfer.pool, transfer.size});
  }
  return copies;
}

Status copy_batch(device::Context& context, Direction direction, std::span<const Transfer> batch,
                  bool in_pool, FaultList& faults) {
  std::vector<Transfer> survivors;
  while (!batch.empty()) {
    const auto copied = context.copy(kind_of(direction), copies_of(direction, batch));
    if (copied) break;
    const device::CopyFailure& failure = copied.error();
    if (!failure.culprit) {
      faults.add(batch, failure.error, in_pool && failure.may_be_in_flight);
      if (failure.may_be_in_flight) return Failure(failure.error);
      break;
    }
    faults.add(batch.subspan(*failure.culprit, 1), failure.error);
    if (survivors.empty()) survivors.assign(batch.begin(), batch.end());
    faults.drop_failed(survivors);
    batch = survivors;
  }
  return {};
}

}  // namespace

void FaultList::add(std::span<const Transfer> transfers, const Error& error,
                    bool may_be_in_flight) {
  const std::scoped_lock lock(mutex_);
  for (const Transfer& transfer : transfers) {
    const auto [entry, is_new] = faults_.try_emplace(transfer.item);
    if (is_new) entry->second = {transfer.item, error};
    entry->second.may_be_in_flight |= may_be_in_flight;
  }
}

void FaultList::drop_failed(std::vector<Transfer>& transfers) const {
  const std::scoped_lock lock(mutex_);
  if (faults_.empty()) return;
  std::erase_if(transfers,
                [&](const Transfer& transfer) { return faults_.contains(transfer.item); });
}

std::vector<DeviceCopier::Fault> FaultList::take() {
  const std::scoped_lock lock(mutex_);
  std::vector<DeviceCopier::Fault> faults;
  faults.reserve(faults_.size());
  for (auto& [item, fault] : faults_) faults.push_back(std::move(fault));
  faults_.clear();
  return faults;
}

Status copy_in_batches(device::Context& context, Direction direction,
                       std::span<const Transfer> plan, bool in_pool, FaultList& faults) {
  while (!plan.empty()) {
    const auto batch = plan.first(std::min(plan.size(), device::kMaxBatchCopies));
    plan = plan.subspan(batch.size());
    if (Status stopped = copy_batch(context, direction, batch, in_pool, faults); !stopped) {
      faults.add(plan, stopped.error());
      return stopped;
    }
  }
  return {};
}

Status copy_to_pageable(device::Context& context, Direction direction,
                        std::span<const Transfer> plan, std::vector<Transfer>& refused) {
  Status outcome;
  while (!plan.empty()) {
    const auto batch = plan.first(std::min(plan.size(), device::kMaxBatchCopies));
    plan = plan.subspan(batch.size());
    if (Status copied = context.copy_pageable(kind_of(direction), copies_of(direction, batch));
        !copied) {
      refused.insert(refused.end(), batch.begin(), batch.end());
      outcome = std::move(copied);
    }
  }
  return outcome;
}

}  // namespace npukit::store
