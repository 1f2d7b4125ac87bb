// Keys that are stored and read together, such as the ranks' shards of one block, can form a group.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit {

inline constexpr std::size_t kMaxGroupSize = 64;
inline constexpr std::size_t kGroupTagBytes = 6;

// Returns the keys of a group's `size` members, each of which is `name` and a tag. Every call takes
// them as it takes any key. A cluster's directory has one record for all that a host holds of them.
Result<std::vector<std::string>> group_keys(std::string_view name, std::size_t size);

}  // namespace npukit
