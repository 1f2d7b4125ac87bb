// Byte sizes: units, rounding, and their text form.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "npukit/error.h"

namespace npukit {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

// Data written by different cores stays this far apart. Kunpeng's L3 lines are 128 bytes.
inline constexpr std::size_t kFalseSharingBytes = 128;

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t step) {
  return (value + step - 1) / step * step;
}

// Reads "4096", "28G", "28GB", "28 GiB" or "2.5g". All units are powers of 1024.
Result<std::uint64_t> parse_size(std::string_view text);

// "512 B", "4 KiB", "2.5 GiB".
std::string format_size(std::uint64_t bytes);

}  // namespace npukit
