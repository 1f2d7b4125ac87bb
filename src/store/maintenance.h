// Removing keys, and looking over a whole pool.
#pragma once

#include "store/session.h"

namespace npukit::store {

// `results` starts as all successes.
void remove_keys(Session& session, std::span<const std::string_view> keys,
                 std::span<Status> results);
Status remove_all_keys(Session& session);

std::vector<std::string> list_keys(Session& session, std::string_view prefix);
Result<PoolStats> collect_stats(Session& session);
Result<std::vector<std::string>> check_pool(Session& session);

}  // namespace npukit::store
