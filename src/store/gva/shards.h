// Values that several processes write, a shard each.
//
// With decode context parallelism, every vLLM-Ascend rank allocates the same key, fills one of its
// equal shards and finishes. Here each has a draft of its own, and the first to be stored would
// hold zeros for the others. So a shard waits in the pool as a value of its own, and the writer
// that finds all the others stores the whole. If a shard never comes, the key stays a miss.
#pragma once

#include "store/drafts.h"

namespace npukit::store {

// commit_drafts, with zeros in the gaps. A shard that must wait succeeds, and its draft stays open.
std::vector<Status> commit_joining_shards(Session& session, std::span<DraftState* const> drafts);

}  // namespace npukit::store
