// Puts that involve other hosts: replicas, preferred hosts, and pools with no memory.
#pragma once

#include "store/session.h"

namespace npukit::store {

inline bool puts_go_elsewhere(const Session& session) {
  return session.index.board.has(Board::kPeers) &&
         session.index.header.ready_arenas.load(std::memory_order_relaxed) == 0;
}

// An item succeeds when it has all its replicas. If there are too few hosts, nothing is written.
// `results` starts as all successes.
void place_values(Session& session, std::span<const PutItem> items, const Placement& placement,
                  std::span<Status> results);

// The same if the put involves other hosts, and otherwise a write to the pool's memory.
void put_values(Session& session, std::span<const PutItem> items, const Placement& placement,
                std::span<Status> results);

}  // namespace npukit::store
