// The directory carries namespaces' settings and engines' identities between hosts. Each host
// writes back what it knows better, so they outlast the server's data.
#pragma once

#include "store/tiers/remote/directory/connection.h"
#include "store/tiers/remote/directory/registrar.h"

namespace npukit::store::directory {

// Gives the listener the directory's settings, and the directory the listener's newer ones. `now`
// is on the directory's clock.
Status exchange_settings(RedisConnection& connection, RegistrarListener& listener, WallTime now);

Status write_identities(RedisConnection& connection, std::span<const IdentityRecord> identities);
Result<std::vector<IdentityRecord>> read_identities(RedisConnection& connection, Deadline deadline);

}  // namespace npukit::store::directory
