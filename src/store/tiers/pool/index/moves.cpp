#include "store/tiers/pool/index/moves.h"

#include <utility>

#include "base/ordering.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {

void begin_move(Index& index, Move& move, EntryId id) {
  const Entry& entry = index.entries[id];
  const int node = index.header.arenas[index.extents[entry.first_extent].address.arena()].numa_node;
  index.header.resize.has_moves = 1;
  move = {.entry = id, .copying = 1};
  const ExtentId chain = index.extents.allocate(space_for(entry.size.load(kRelaxed)), node).first;
  crash_point("move: space taken");
  move.chain = chain;
}

void switch_to_copy(Index& index, Move& move) {
  Entry& entry = index.entries[move.entry];
  const std::atomic_ref address(entry.address.bits);
  move.replaced = entry.first_extent;
  // Readers follow the chain meanwhile, so the entry describes a whole copy after each store.
  address.store(Entry::kScattered.bits, kRelease);
  crash_point("move: about to switch");
  std::atomic_ref(entry.first_extent).store(move.chain, kRelease);
  crash_point("move: switched");
  if (const Extent& first = index.extents[move.chain]; first.next == 0) {
    address.store(first.address.bits, kRelease);
  }
  move.chain = move.replaced;
  crash_point("move: old copy recorded");
  move.replaced = 0;
}

void free_moved(Index& index, const std::function<bool(ClientId)>& is_alive) {
  ResizeState& state = index.header.resize;
  if (state.has_moves == 0) return;
  bool any_left = false;
  for (Move& move : state.moves) {
    if (move.chain == 0) continue;
    if (index.meta(move.entry).pins != 0 || (move.copying != 0 && is_alive(state.resizer.load()))) {
      any_left = true;
      continue;
    }
    const ExtentId chain = std::exchange(move.chain, 0);
    crash_point("move: ended");
    index.extents.release(chain);
  }
  state.has_moves = any_left ? 1 : 0;
}

void repair_moves(Index& index) {
  for (Move& move : index.header.resize.moves) {
    if (move.replaced == 0) continue;
    if (index.entries[move.entry].first_extent == move.chain) move.chain = move.replaced;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    move.replaced = 0;
  }
}

std::vector<ExtentTable::Claim> claims_of_moves(const Index& index) {
  std::vector<ExtentTable::Claim> claims;
  for (const Move& move : index.header.resize.moves) {
    if (move.chain == 0) continue;
    std::uint64_t space = 0;
    for (ExtentId id = move.chain; id != 0; id = index.extents[id].next) {
      space += index.extents[id].size;
    }
    claims.push_back({move.chain, space});
  }
  return claims;
}

}  // namespace npukit::store
