// Puts: reserve under the lock, copy outside it, publish under it again.
#pragma once

#include "store/session.h"

namespace npukit::store {

// `results` starts as all successes.
void write_batch(Session& session, std::span<const PutItem> items, std::span<Status> results);

}  // namespace npukit::store
