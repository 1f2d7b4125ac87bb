#pragma once

#include "store/agent/hot_copies.h"

namespace npukit::store {

// Waits for the directory, and then copies up to `bytes` of the other hosts' retained and most read
// values into free memory. Those that the host has already count too.
void warm_up(Cache& cache, ValueCopier& copier, HotCopies& copies, std::uint64_t bytes,
             const std::stop_token& stop);

}  // namespace npukit::store
