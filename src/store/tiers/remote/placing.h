#pragma once

#include <functional>

#include "store/tiers/remote/cluster.h"

namespace npukit::store {

// It is called for several hosts at once. The pool's own agent stands for the pool.
using StoreAt = std::function<Statuses(Host&, std::span<const PutItem>)>;

// An item succeeds when it has all its replicas. If there are too few hosts, nothing is written.
Statuses place_values(Pool& pool, const ClusterView& view, std::span<const PutItem> items,
                      const Placement& placement, const StoreAt& store_at);

}  // namespace npukit::store
