#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// Describes each invariant of the index that does not hold.
Result<std::vector<std::string>> check_pool(Pool& pool);

}  // namespace npukit::store
