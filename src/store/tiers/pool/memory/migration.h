#pragma once

#include "store/tiers/pool/memory/pool_file.h"

namespace npukit::store {

// Returns the size of the index of the record's format version.
std::uint64_t index_bytes(const PoolRecord& record);

// Brings a pool to the current format version, and gives its new record. It needs the pool file
// locked, and is Incompatible while clients of the old version are attached. Wherever it is killed,
// the pool is whole in one version or the other, and the next call finishes the work.
Result<PoolRecord> migrate_pool(const PoolFile& file, PoolRecord record);

}  // namespace npukit::store
