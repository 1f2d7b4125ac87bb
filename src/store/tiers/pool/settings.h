// These read and change what a pool records about its namespaces.
#pragma once

#include "store/core/namespace_settings.h"
#include "store/tiers/pool/pool.h"

namespace npukit::store {

// Gives each setting that changes a later version than it has.
Status change_settings(Pool& pool, const Namespace& space, const NamespaceChange& change);
// Takes what is newer in a copy from a disk or from the cluster.
Status merge_settings(Pool& pool, const NamespaceSettings& settings);
// Drops the settings, as if they had never been made.
Status forget_settings(Pool& pool, const NamespaceSettings& settings);
// Lists the namespaces that have a name. It takes no lock.
std::vector<NamespaceSettings> list_settings(Pool& pool);

Status record_identity(Pool& pool, IdentityRecord identity);
Result<std::vector<IdentityRecord>> list_identities(Pool& pool);

}  // namespace npukit::store
