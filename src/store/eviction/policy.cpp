#include "store/eviction/policy.h"

#include <algorithm>
#include <ranges>

namespace npukit::store {

struct Policy::State {
  EntryId oldest;
  EntryId newest;
  std::uint64_t clock;
  std::uint64_t count;
};

std::size_t Policy::memory_bytes(std::uint64_t /*max_objects*/) { return 65536; }

Policy::Policy(std::byte* memory, std::uint64_t /*max_objects*/, NodeTable nodes)
    : state_(reinterpret_cast<State*>(memory)), nodes_(nodes) {}

void Policy::link(EntryId id) {
  nodes_[id] = {.older = state_->newest, .used_at = ++state_->clock};
  (state_->newest != 0 ? nodes_[state_->newest].newer : state_->oldest) = id;
  state_->newest = id;
  ++state_->count;
}

void Policy::unlink(EntryId id) {
  const PolicyNode& node = nodes_[id];
  (node.older != 0 ? nodes_[node.older].newer : state_->oldest) = node.newer;
  (node.newer != 0 ? nodes_[node.newer].older : state_->newest) = node.older;
  --state_->count;
}

void Policy::stored(std::span<const Put> batch) {
  for (const Put& put : batch) {
    if (!put.existed) link(put.use.id);
  }
  for (const Put& put : std::views::reverse(batch)) postpone(put.use.id);
}

void Policy::read(const Use& use) { postpone(use.id); }
EntryId Policy::victim() { return state_->oldest; }
void Policy::evicted(const Use& use) { unlink(use.id); }
void Policy::removed(const Use& use) { unlink(use.id); }

void Policy::postpone(EntryId id) {
  unlink(id);
  link(id);
}

void Policy::rebuild(std::span<const Use> live) {
  std::vector<Use> by_age(live.begin(), live.end());
  std::ranges::sort(by_age, {}, [&](const Use& use) { return nodes_[use.id].used_at; });
  *state_ = {};
  for (const Use& use : by_age) link(use.id);
}

void Policy::check(std::span<const Use> live, std::vector<std::string>& problems) const {
  if (state_->count != live.size()) problems.emplace_back("the eviction order miscounts entries");
}

std::uint64_t Policy::touched_bytes() const { return sizeof(State); }

}  // namespace npukit::store
