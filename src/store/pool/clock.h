// Times that are kept in shared memory. They decide only how long someone waits.
#pragma once

#include <chrono>
#include <cstdint>

namespace npukit::store {

inline std::uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A time from the future was read in another time namespace, and counts as long past.
inline bool has_passed(std::chrono::nanoseconds duration, std::uint64_t since_ns) {
  return now_ns() - since_ns >= static_cast<std::uint64_t>(duration.count());
}

}  // namespace npukit::store
