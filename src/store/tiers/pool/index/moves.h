// A value moves within the pool without changing its entry, serial or place in the eviction order.
// A Move record owns the new extents while they are filled. The entry and the record then trade
// extents, and the old ones are freed when no reader has the entry pinned.
// Everything here needs the writer lock.
#pragma once

#include <functional>
#include <vector>

#include "store/tiers/pool/index/index.h"

namespace npukit::store {

// Gives an unused record as much space as the live entry has. That much must be free.
void begin_move(Index& index, Move& move, EntryId id);
// Gives the entry the filled extents. A scan since begin_move must have found it unpinned: an
// earlier reader may not have mapped them.
void switch_to_copy(Index& index, Move& move);
// Frees the extents of the moves that have ended or whose resizer has gone, unless they are pinned.
// The pins must have been counted since the last switch.
void free_moved(Index& index, const std::function<bool(ClientId)>& is_alive);

// Finishes or undoes the switch in which a writer died.
void repair_moves(Index& index);
std::vector<ExtentTable::Claim> claims_of_moves(const Index& index);

}  // namespace npukit::store
