#include "store/core/copy/plan.h"

#include <algorithm>
#include <iterator>

#include "base/span.h"

namespace npukit::store {

std::vector<Transfer>& Plan::route(std::optional<int> device, std::uint32_t arena) {
  const int numa_node = device ? 0 : arenas_[arena].numa_node;
  for (Route& route : routes_) {
    if (route.device == device && route.numa_node == numa_node) return route.transfers;
  }
  routes_.push_back({device, numa_node, {}});
  if (routes_.size() == 1) routes_.back().transfers.reserve(expected_pieces_);
  return routes_.back().transfers;
}

std::vector<DeviceCopier::Fault> Plan::run(Direction direction) {
  const Span span("npukit.copy");
  std::vector<DeviceCopier::Fault> faults;
  for (const Route& route : routes_) {
    if (route.device) {
      std::ranges::move(copier_.device.copy(*route.device, direction, route.transfers, arenas_),
                        std::back_inserter(faults));
    } else {
      copier_.host.copy(direction, route.transfers, route.numa_node);
    }
  }
  return faults;
}

}  // namespace npukit::store
