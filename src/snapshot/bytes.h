// Sizes here are signed: they are subtracted freely, and a damaged trace can take a total below 0.
#pragma once

#include "base/size.h"

namespace npukit::snapshot {

inline std::string format_bytes(std::int64_t bytes) {
  const std::string magnitude = format_size(static_cast<std::uint64_t>(bytes < 0 ? -bytes : bytes));
  return bytes < 0 ? "-" + magnitude : magnitude;
}

}  // namespace npukit::snapshot
