// Ids that no other process or host draws too.
#pragma once

#include <cstdint>

namespace npukit {

// Never 0. It does not wait for the kernel's entropy.
std::uint64_t random_id();

}  // namespace npukit
