// Where a process's private memory is, and moving it.
//
// Only anonymous pages that no other process maps are moved. migrate_pages(2) cannot promise that:
// it takes shared memory too, always for root, and for anyone while a page has a single user.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "npukit/error.h"

namespace npukit::bind {

struct Placement {
  std::uint64_t private_bytes = 0;
  std::uint64_t remote_bytes = 0;  // Those that are on another node, and are ours to move.
  std::uint64_t moved_bytes = 0;
};

Result<Placement> survey_pages(pid_t pid, int node);

// `remote_bytes` is what the kernel would not move: pinned pages, or more than the node holds.
Result<Placement> migrate_private_pages(pid_t pid, int node);

}  // namespace npukit::bind
