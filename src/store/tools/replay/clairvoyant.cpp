#include "store/tools/replay/clairvoyant.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

namespace npukit::store {
namespace {

// Gives, for each reference, the number of the next one to the same block, or 0 if there is none.
std::vector<std::uint64_t> next_references(const Trace& trace) {
  std::vector<std::uint64_t> next(trace.references());
  std::vector<std::uint64_t> earliest(trace.distinct_blocks());
  std::uint64_t at = next.size();
  for (std::size_t request = trace.size(); request-- > 0;) {
    for (const BlockId id : std::views::reverse(trace[request])) {
      --at;
      next[at] = std::exchange(earliest[id], at);
    }
  }
  return next;
}

}  // namespace

std::uint64_t clairvoyant_hit_blocks(const Trace& trace, std::uint64_t blocks) {
  const std::vector<std::uint64_t> next = next_references(trace);
  // The heap has the references that blocks are kept for. Past ones sink, and are left in it.
  std::vector<std::uint64_t> heap;
  std::vector<bool> is_hit(next.size());
  std::uint64_t kept = 0;
  std::uint64_t hits = 0;
  for (std::uint64_t at = 0; at < next.size(); ++at) {
    if (is_hit[at]) {
      ++hits;
      --kept;
    }
    if (next[at] == 0) continue;
    is_hit[next[at]] = true;
    heap.push_back(next[at]);
    std::ranges::push_heap(heap);
    if (++kept <= blocks) continue;
    is_hit[heap.front()] = false;
    std::ranges::pop_heap(heap);
    heap.pop_back();
    --kept;
  }
  return hits;
}

}  // namespace npukit::store
