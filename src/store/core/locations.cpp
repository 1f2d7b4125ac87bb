#include "store/core/locations.h"

#include <algorithm>
#include <numeric>

namespace npukit::store {

void Locations::finish(Indices indices, std::size_t count, std::uint32_t own_rank) {
  for (std::uint32_t& key : unreachable) key = indices[key];
  std::ranges::sort(unreachable);
  if (all_.empty()) return;
  starts_.assign(count + 1, 0);
  for (Location& location : all_) {
    location.key = indices[location.key];
    ++starts_[location.key + 1];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  // Readers on different hosts prefer different replicas, and each keeps to one for a whole prefix.
  const auto order = [own_rank](const Location& location) {
    return std::tuple(location.key, !location.source->is_local, location.info.tier,
                      location.source->rank - own_rank);
  };
  if (!std::ranges::is_sorted(all_, {}, order)) std::ranges::stable_sort(all_, {}, order);
}

}  // namespace npukit::store
