#pragma once

#include "store/tiers/remote/cluster.h"

namespace npukit::store {

std::unique_ptr<Tier> make_remote_tier(Pool& pool, Cluster& cluster, const Namespace& space);

}  // namespace npukit::store
