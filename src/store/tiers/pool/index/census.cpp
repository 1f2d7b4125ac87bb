#include "store/tiers/pool/index/census.h"

#include "store/tiers/pool/index/moves.h"

namespace npukit::store {

Census take_census(const Index& index) {
  const EntryTable& entries = index.entries;
  Census census{.claims = claims_of_moves(index)};
  census.live.reserve(entries.capacity());
  census.claims.reserve(entries.capacity());
  entries.for_each([&](EntryId id) {
    const EntryState state = entries.state(id);
    if (state == EntryState::Free) return;
    const Use use = index.use_of(id);
    census.claims.push_back({entries[id].first_extent, use.bytes});
    if (state == EntryState::Live) {
      census.live.push_back(use);
      census.value_bytes += entries[id].size.load(std::memory_order_relaxed);
      census.live_space += use.bytes;
    } else if (state == EntryState::Retired) {
      census.retired.push_back(id);
    } else {
      census.writing.push_back(id);
      census.writing_space += use.bytes;
    }
  });
  return census;
}

std::vector<std::vector<Use>> sort_by_policy(const Index& index, std::span<const Use> live) {
  std::vector<std::vector<Use>> members(index.namespaces.quota_policies + 1);
  members.front().reserve(live.size());
  for (const Use& use : live) {
    if (index.meta(use.id).retained_until_ms != 0) continue;
    members[index.namespace_of(use.id).policy].push_back(use);
  }
  return members;
}

}  // namespace npukit::store
