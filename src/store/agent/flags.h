// Those of the board's flags that only agents use. They stay when an agent goes.
#pragma once

#include <cstdint>

namespace npukit::store {

// A client has stood by with TLS, so none may without.
inline constexpr std::uint32_t kTlsOnly = 1U << 31;
// The directory listed other hosts when it was last read.
inline constexpr std::uint32_t kHadPeers = 1U << 30;

}  // namespace npukit::store
