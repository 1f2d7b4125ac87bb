// This is the pool's disk as its clients see it. The files belong to the agent, which runs the code
// in backend/, so each call is a request over the agent's socket.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

std::unique_ptr<Tier> make_disk_tier(Pool& pool, const Namespace& space);

}  // namespace npukit::store
