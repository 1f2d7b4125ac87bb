// A put reserves under the lock, copies outside it, and publishes under it again.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

Statuses write_batch(Pool& pool, const Namespace& space, std::span<const PutItem> items);

}  // namespace npukit::store
