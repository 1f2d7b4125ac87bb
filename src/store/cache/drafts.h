#pragma once

#include "store/cache/cache.h"
#include "store/cache/draft_state.h"

namespace npukit::store {

using DraftPointer = std::shared_ptr<DraftState>;

struct RangeWrite {
  DraftState* draft;
  std::uint64_t offset;
  std::span<const ConstPiece> pieces;
  Memory memory;
};

// Reserves in the pool's memory. A repeated key gets its first draft, whatever the size.
std::vector<Result<DraftPointer>> reserve_drafts(Pool& pool, const OpenNamespace& space, Keys keys,
                                                 std::span<const std::uint64_t> sizes);
// Does the same, but in buffers if another tier takes this client's puts.
std::vector<Result<DraftPointer>> make_drafts(Cache& cache, Keys keys,
                                              std::span<const std::uint64_t> sizes);

std::vector<Status> write_ranges(Pool& pool, std::span<const RangeWrite> items);
std::vector<Status> commit_drafts(Cache& cache, std::span<DraftState* const> drafts, Gaps gaps);

}  // namespace npukit::store
