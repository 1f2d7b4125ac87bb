#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// It covers all namespaces, and may list values that are dead.
std::vector<std::string> list_full_keys(Pool& pool);
Result<PoolStats> collect_stats(Pool& pool);
// With `only`, it lists that one. The misses are the recent ones.
std::vector<NamespaceStats> collect_namespace_stats(Pool& pool, const Namespace* only = nullptr);
// Lists also the namespaces that nothing keeps but their recent misses.
std::vector<NamespaceStats> collect_stats_for_misses(Pool& pool);

}  // namespace npukit::store
