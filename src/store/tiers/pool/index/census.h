// A census says what the entry table holds. The rest of the index must agree with it.
#pragma once

#include <vector>

#include "store/tiers/pool/index/index.h"

namespace npukit::store {

struct Census {
  std::vector<Use> live;
  std::vector<EntryId> writing;
  std::vector<EntryId> retired;
  std::vector<ExtentTable::Claim> claims;
  std::uint64_t value_bytes = 0;
  std::uint64_t live_space = 0;
  std::uint64_t writing_space = 0;
};

Census take_census(const Index& index);

// Returns the live entries that belong in each policy.
std::vector<std::vector<Use>> sort_by_policy(const Index& index, std::span<const Use> live);

}  // namespace npukit::store
