#include "store/core/copy/plan.h"

#include <algorithm>
#include <iterator>

#include "base/span.h"

namespace npukit::store {

std::vector<Transfer>& Plan::transfers_for(std::optional<int> device, std::uint32_t arena) {
  const int numa_node = device ? 0 : arenas_[arena].numa_node;
  for (TransferGroup& group : groups_) {
    if (group.device == device && group.numa_node == numa_node) return group.transfers;
  }
  groups_.push_back({device, numa_node, {}});
  if (groups_.size() == 1) groups_.back().transfers.reserve(expected_pieces_);
  return groups_.back().transfers;
}

std::vector<DeviceCopier::Fault> Plan::run(Direction direction) {
  const Span span("npukit.copy");
  std::vector<DeviceCopier::Fault> faults;
  for (const TransferGroup& group : groups_) {
    if (group.device) {
      std::ranges::move(copier_.device.copy(*group.device, direction, group.transfers, arenas_),
                        std::back_inserter(faults));
    } else {
      copier_.host.copy(direction, group.transfers, group.numa_node);
    }
  }
  return faults;
}

}  // namespace npukit::store
