#pragma once

#include "npukit/cluster.h"
#include "store/tiers/pool/pool.h"

namespace npukit::store {

// Lists all checks, whether they fail or not. It waits for nothing, and any client may call it.
std::vector<ReadinessCheck> check_readiness(const Pool& pool, const AgentConfig& config,
                                            const AgentStatus& agent);

}  // namespace npukit::store
