// How much more memory this process can take.
#pragma once

#include <cstdint>
#include <string>

#include "npukit/error.h"

namespace npukit::topology {

struct AvailableMemory {
  std::uint64_t bytes = UINT64_MAX;  // Stays so if nothing can be read.
  std::string limited_by;            // "the host", or the cgroup's limit in words.
};

// The least of the host's MemAvailable and the room under each enclosing cgroup's limit (v1 or v2).
// Page cache that can be dropped counts as room. `root` is as in numa.h.
AvailableMemory available_memory(const std::string& root = {});

// OutOfMemory, naming the limit, unless `bytes` fit with a margin left for the process itself.
Status require_memory(std::uint64_t bytes, const std::string& root = {});

// The size of the pages that the host's administrator can reserve, or 0 if none is free.
std::uint64_t reserved_huge_page_size(const std::string& root = {});

}  // namespace npukit::topology
