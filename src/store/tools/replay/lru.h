// The baseline that a replay is compared with.
#pragma once

#include <cstdint>

#include "store/tools/replay/trace.h"

namespace npukit::store {

// The order in which a request's blocks count as used.
enum class TouchOrder {
  HeadFirst,  // Plain LRU.
  TailFirst,  // LRU that evicts a prefix's tail before its head.
};

// Counts the leading blocks of all requests that an LRU cache of `blocks` blocks would find.
std::uint64_t lru_hit_blocks(const Trace& trace, std::uint64_t blocks,
                             TouchOrder order = TouchOrder::HeadFirst);

}  // namespace npukit::store
