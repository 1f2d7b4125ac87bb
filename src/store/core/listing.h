// A host describes its values in this form to a host that is about to copy them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "store/core/clock.h"

namespace npukit::store {

// A request names at most this many keys, and a page has no more values.
inline constexpr std::size_t kMaxListedValues = 1024;

struct ListedValue {
  std::string key;         // It is a full key.
  std::string space_name;  // It is empty if the host knows only the namespace's id.
  std::uint64_t size = 0;
  std::uint64_t serial = 0;
  // Both count from the moment of the listing, so the hosts' clocks need not agree.
  WallTime age_ns = 0;
  std::uint64_t retained_ms = 0;
  std::uint8_t heat = 0;  // It is 0 for a value that nobody has read, and highest if retained.
  WallTime put_at = 0;    // It is on the listing host's clock, and is not sent to others.

  bool operator==(const ListedValue&) const = default;
};

// The wire has these numbers.
enum class DrainState : std::uint8_t {
  None,
  Drained,  // A drain has ended lately, so the host is likely to stop.
  Draining,
};

struct Listing {
  DrainState drain = DrainState::None;
  std::uint64_t free_bytes = 0;
  std::vector<ListedValue> values;

  bool operator==(const Listing&) const = default;
};

}  // namespace npukit::store
