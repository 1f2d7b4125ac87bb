// Adding up the entries that are alike.
#pragma once

#include <cstdint>
#include <vector>

#include "profile/analysis/profile.h"

namespace npukit::profile {

// Text is copied and cleaned once for a group, not for every row.
class Grouper {
 public:
  // Gives the index of the entry's group.
  std::uint32_t add(const Entry& entry);

  std::vector<Group> groups;

 private:
  // Stands for an entry's texts, as the file has them. Among a million groups, the chance that any
  // two have the same is 1 in 30 million.
  using Digest = std::uint64_t;

  // Of an open-addressed table. std::unordered_map's nodes would cost two more cache misses a row.
  struct Slot {
    static constexpr std::uint32_t kFree = UINT32_MAX;

    Digest digest = 0;
    std::uint32_t group = kFree;
  };

  // The one that has `digest`, or the free one where it belongs.
  Slot& slot_for(Digest digest);
  std::uint32_t add_group(const Entry& entry, Digest digest);

  std::vector<Slot> slots_ = std::vector<Slot>(8);  // A power of two, and at most half are taken.
};

}  // namespace npukit::profile
