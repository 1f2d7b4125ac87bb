// Calls that every copy of a key must obey: removing it, and moving it between memory and disk.
#pragma once

#include "store/session.h"

namespace npukit::store {

// These three clear the pool's memory whatever else fails. `results` starts as all successes.
void remove_everywhere(Session& session, Keys keys, std::span<Status> results);
Status clear_everywhere(Session& session);
Status clear_this_host(Session& session);

// Action::Prefetch or Action::Evict, at each host that has the key.
std::vector<Status> move_everywhere(Session& session, Action action, Keys keys);

}  // namespace npukit::store
