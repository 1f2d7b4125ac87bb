// A finished part waits here while any process of the cluster writes the value's other parts. A
// part is a value of its own, so it outlives its writer and is evicted like any other. A key's
// parts are numbered from 0, under a random id that a marker value holds. Parts are found only
// through the marker, so once that is removed or evicted, none of them can join a later write.
// Hosts do not agree on who was first, so a marker or a number can have a value on each.
#pragma once

#include "store/cache/drafts.h"
#include "store/cache/leases.h"

namespace npukit::store {

struct WaitingPart {
  std::string name;
  LeaseState lease;
  std::uint64_t value_size = 0;  // It is 0 if the part could not be read.
  std::vector<Range> ranges;
};

// Holds what waits under one key. Its parts stay pinned for as long as it lives.
struct WaitingParts {
  std::vector<std::uint64_t> ids;  // It is empty without a marker.
  std::vector<WaitingPart> parts;

  [[nodiscard]] bool has(std::string_view name) const;
};

std::vector<WaitingParts> find_waiting_parts(Cache& cache, Keys keys);

// Puts a marker for a part that waits elsewhere, and returns its id, or 0 on failure.
std::uint64_t put_marker(Cache& cache, std::string_view key);
bool has_marker(Cache& cache, std::string_view key, std::uint64_t id);

// This is a marker or a part, ready to be put.
struct NewPart {
  std::string name;
  std::vector<std::uint64_t> header;
  std::vector<ConstPiece> pieces;
};

// Returns the marker if the key has none, and else the written ranges under a free number. Another
// writer may take the name first, which shows when the parts are next found.
// Writers that finish together should give different hints, so that no part is copied in vain.
Result<NewPart> next_part(DraftState& draft, const WaitingParts& waiting, std::uint64_t hint);
// Returns when other hosts can find them.
std::vector<Status> put_parts(Cache& cache, std::span<const NewPart> parts);

// Writes the part's ranges into the draft.
Status copy_part(Cache& cache, const WaitingPart& part, DraftState& draft);

// Frees the parts of values that have been joined and stored.
void discard_waiting_parts(Cache& cache, Keys keys);
// Fails for a key whose parts may be left on a host that does not answer.
std::vector<Status> remove_waiting_parts(Cache& cache, Keys keys);

}  // namespace npukit::store
