// Several processes may each write a part of one value. MemCache gives them one piece of memory.
// Here each has its own draft, so a finished part waits in the pool, and the writer whose part
// completes the value stores it.
#pragma once

#include "native/names.h"
#include "store/cache/drafts.h"

namespace npukit::memcache {

// Tells whether these ranges are all of a value, or all but vLLM-Ascend's padding: two or more
// equal strides, each written from its start to one length, which rounds up to the stride.
bool is_whole_with_padding(const RangeSet& written, std::uint64_t size);

// Nobody may write to these drafts any more. Each is stored if it is whole, alone or with the parts
// that wait, and otherwise waits with them. A part that cannot be kept costs a miss, not an error.
std::vector<Status> commit_or_join(Cache& cache, std::span<DraftState* const> drafts);

}  // namespace npukit::memcache
