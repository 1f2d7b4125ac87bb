// Word of keys that were removed while no agent with the disk could be told. Without it they would
// come back. It is left in the pool, and in the disk's folder in case the pool goes first.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "store/session.h"
#include "store/tier/digest.h"

namespace npukit::store {

inline constexpr Digest kAllKeys{};

Status leave_word_of_removal(Session& session, std::span<const Digest> keys);

// kAllKeys stands for a list that is too long or cannot be read.
std::vector<Digest> read_word_of_removal(const std::string& folder);
void discard_word_of_removal(const std::string& folder);

}  // namespace npukit::store
