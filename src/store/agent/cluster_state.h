// An agent leaves its host's ClusterState in the pool for the next. Only the agent calls these.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

ClusterState read_cluster_state(const Pool& pool);
void write_cluster_state(Pool& pool, const ClusterState& state);

// Another cluster's quotas and lifetimes must not reach this one.
Status drop_settings(Pool& pool);

}  // namespace npukit::store
