#include "store/tools/replay/lru.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace npukit::store {
namespace {

// A ring through the cached blocks and one sentinel. A block outside it links to itself.
class LruCache {
 public:
  LruCache(std::size_t distinct_blocks, std::uint64_t space)
      : links_(distinct_blocks + 1),
        sentinel_(static_cast<BlockId>(distinct_blocks)),
        space_(space) {
    for (std::size_t id = 0; id < links_.size(); ++id) isolate(static_cast<BlockId>(id));
  }

  [[nodiscard]] bool contains(BlockId id) const { return links_[id].older != id; }

  void touch(BlockId id) {
    if (contains(id)) drop(id);
    const BlockId newest = links_[sentinel_].older;
    links_[id] = {.older = newest, .newer = sentinel_};
    links_[newest].newer = links_[sentinel_].older = id;
    if (++size_ > space_) drop(links_[sentinel_].newer);
  }

 private:
  struct Links {
    BlockId older;
    BlockId newer;
  };

  void isolate(BlockId id) { links_[id] = {.older = id, .newer = id}; }

  void drop(BlockId id) {
    const auto [older, newer] = links_[id];
    links_[older].newer = newer;
    links_[newer].older = older;
    isolate(id);
    --size_;
  }

  std::vector<Links> links_;
  BlockId sentinel_;
  std::uint64_t space_;
  std::uint64_t size_ = 0;
};

}  // namespace

std::uint64_t lru_hit_blocks(const Trace& trace, std::uint64_t blocks, TouchOrder order) {
  LruCache cache(trace.distinct_blocks(), blocks);
  std::uint64_t hits = 0;
  for (std::size_t i = 0; i < trace.size(); ++i) {
    const std::span<const BlockId> request = trace[i];
    const auto miss =
        std::ranges::find_if(request, [&](BlockId id) { return !cache.contains(id); });
    hits += miss - request.begin();
    if (order == TouchOrder::HeadFirst) {
      for (const BlockId id : request) cache.touch(id);
    } else {
      for (const BlockId id : std::views::reverse(request)) cache.touch(id);
    }
  }
  return hits;
}

}  // namespace npukit::store
