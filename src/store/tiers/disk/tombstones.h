// A tombstone records a key that was removed while no agent with the disk could be told, and that
// would otherwise come back. It goes in the pool, and in the disk's folder in case the pool ends.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "store/core/digest.h"
#include "store/tiers/pool/pool.h"

namespace npukit::store {

inline constexpr Digest kAllKeys{};

Status write_tombstones(Pool& pool, std::span<const Digest> keys);

// kAllKeys stands for a list that is too long or cannot be read.
std::vector<Digest> read_tombstones(const std::string& folder);
void delete_tombstones(const std::string& folder);

}  // namespace npukit::store
