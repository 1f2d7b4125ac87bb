// Reading values in parts: pin each wherever it is, then read ranges.
#pragma once

#include "store/getting.h"
#include "store/tier/places.h"

namespace npukit::store {

struct LeaseState {
  std::shared_ptr<Session> session;
  std::shared_ptr<const void> pin;
  std::uint64_t size = 0;
  EntryId entry = 0;                    // If it is in the pool's memory,
  std::shared_ptr<const FarValue> far;  // and if it is not.
};

// Tries the pool's memory, then its disk, then other hosts, each for the keys still missing.
// in_memory(keys, flow) and far(keys) give a Result<T> for each key.
template <typename T, typename InMemory, typename Far>
std::vector<Result<T>> lease_from_tiers(Session& session, Keys keys, InMemory in_memory, Far far) {
  std::vector<Result<T>> results = in_memory(keys, Flow::MemoryHit);
  std::vector<std::uint32_t> missing = places_of_misses<T>(results);
  const auto retry = [&](auto attempt) {
    scatter(attempt(pick(keys, missing)), missing, results);
    missing = places_of_misses<T>(results);
  };
  if (!missing.empty() && session.index.board.has(Board::kDisk)) {
    retry([&](Keys asked) {
      restore_from_disk(session, asked);
      return in_memory(asked, Flow::DiskHit);
    });
  }
  if (session.links.reach_further() && !missing.empty()) retry(far);
  count_misses(session, missing.size());
  return results;
}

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

// The value in place if it is in the pool's memory, and otherwise a copy.
Result<Held> whole_value(Session& session, LeaseState lease);

}  // namespace npukit::store
