// Reading the pool's memory: find, pin, check, copy. It takes no lock that other processes share.
#pragma once

#include "base/span.h"
#include "store/session.h"

namespace npukit::store {

// `results` starts as all successes. The hits are metered as `flow`; the caller counts misses.
void read_batch(Session& session, std::span<const GetItem> items, std::span<Status> results,
                Flow flow);

// One piece of host memory this small is copied without a plan. That path has no spans.
inline bool is_direct(const GetItem& item) {
  constexpr std::uint64_t kMostDirectBytes = 64 * kKiB;
  return item.memory == Memory::Host && item.pieces.size() == 1 &&
         item.pieces[0].size <= kMostDirectBytes && !spans_are_on();
}
Status read_directly(Session& session, const GetItem& item);

// The two steps of that path, between which a caller can make a buffer of the value's size.
class DirectRead {
 public:
  explicit DirectRead(Session& session)
      : session_(session), pins_(session.index.pins, session.attachment->client()) {}

  // Keeps the key's value in place, and gives its size.
  [[nodiscard]] Result<std::uint64_t> pin(std::string_view key);
  // After a pin that succeeded.
  void copy_to(void* buffer) const;

 private:
  Session& session_;
  ScopedPins pins_;
  Found found_;
  std::span<const MappedArena> arenas_;
};

// After a pin and its fence: whether the object is still there, and so will stay.
inline bool survived(const Session& session, Found found) {
  return session.index.entries[found.id].stamp.load(std::memory_order_acquire) == found.stamp;
}

Failure out_of_pins(const Session& session);

// A value in the pool's memory, kept in place.
struct Pinned {
  std::shared_ptr<const void> pin;  // Keeps the session alive too.
  Found found;
  std::uint64_t size = 0;
};
std::vector<Result<Pinned>> pin_values(Session& session, Keys keys, Purpose purpose);
Result<std::vector<ConstPiece>> pieces_of(Session& session, EntryId pinned);

// Nothing if the value has gone since it was found.
inline std::optional<ObjectInfo> describe(const Session& session, Found found) {
  if (!found) return std::nullopt;
  const ObjectInfo info{session.index.entries[found.id].size.load(std::memory_order_relaxed),
                        found.stamp.serial()};
  if (!session.index.entries.unchanged(found.id, found.stamp)) return std::nullopt;
  return info;
}

std::vector<Found> find_all(const Session& session, Keys keys);

}  // namespace npukit::store
