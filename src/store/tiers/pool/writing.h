// Puts: reserve under the lock, copy outside it, publish under it again.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

Statuses write_batch(Pool& pool, std::span<const PutItem> items);

}  // namespace npukit::store
