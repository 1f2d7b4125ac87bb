// Reading values in parts: pin each wherever it is, then read ranges.
#pragma once

#include "store/cluster/fetching.h"
#include "store/reading.h"

namespace npukit::store {

struct LeaseState {
  std::shared_ptr<Session> session;
  std::shared_ptr<const void> pin;
  std::uint64_t size = 0;
  EntryId entry = 0;                    // If it is in the pool's memory,
  std::shared_ptr<const FarValue> far;  // and if it is not.
};

std::vector<Result<LeaseState>> lease_values(Session& session, Keys keys);

struct RangeRead {
  EntryId entry;  // The caller keeps it pinned.
  const FarValue* far;
  std::uint64_t offset;
  std::span<const Piece> pieces;
  Memory memory;
};

// Skips the items whose result is a failure already.
void read_ranges(Session& session, std::span<const RangeRead> items, std::span<Status> results);

Result<Buffer> copy_of(Session& session, const FarValue& value);

}  // namespace npukit::store
