// Lists a namespace's keys in the pool's memory, with no lock and in bounded memory. A key that is
// stored throughout a listing appears in it once.
#pragma once

#include <functional>

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// As Store::scan_keys.
std::vector<std::string> scan_keys(Pool& pool, const Namespace& space, std::string_view prefix,
                                   std::uint64_t& cursor);

// Calls `visit` with each key in the order of their bytes, until it returns false. The index is
// read once for each page of keys. By default a page's size depends on the process's other
// listings.
void for_each_sorted_key(Pool& pool, const Namespace& space, std::string_view prefix,
                         const std::function<bool(std::string_view)>& visit,
                         std::optional<std::uint64_t> page_bytes = {});

}  // namespace npukit::store
