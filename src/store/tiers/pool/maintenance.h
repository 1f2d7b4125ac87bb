#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

Statuses remove_keys(Pool& pool, Keys keys);
Status remove_all_keys(Pool& pool);

std::vector<std::string> list_keys(Pool& pool, std::string_view prefix);
Result<PoolStats> collect_stats(Pool& pool);
Result<std::vector<std::string>> check_pool(Pool& pool);

}  // namespace npukit::store
