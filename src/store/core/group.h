// A member's key ends in the tag that group_keys() gave it. So its group follows it to a disk and
// to other hosts, and no call needs to name the group. No other part of a key has a meaning.
#pragma once

#include <cstdint>
#include <string_view>

namespace npukit::store {

struct Group {
  // A key with no tag is its own name, and has the size 0.
  static Group of(std::string_view key);

  std::string_view name;
  std::uint32_t size = 0;
};

}  // namespace npukit::store
