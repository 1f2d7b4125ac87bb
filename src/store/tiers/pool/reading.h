// A read finds, pins, checks and copies. It takes no lock that other processes share.
#pragma once

#include "base/span.h"
#include "store/tiers/pool/pool.h"

namespace npukit::store {

// The hits are counted as `flow`. The caller counts the misses.
Statuses read_batch(Pool& pool, const Namespace& space, std::span<const GetItem> items, Flow flow);

// One piece of host memory this small is copied without a plan. That path has no spans.
inline bool is_direct(const GetItem& item) {
  constexpr std::uint64_t kMaxDirectBytes = 64 * kKiB;
  return item.memory == Memory::Host && item.pieces.size() == 1 &&
         item.pieces[0].size <= kMaxDirectBytes && !spans_are_on();
}
Status read_directly(Pool& pool, const Namespace& space, const GetItem& item);

// Splits that path in two steps, between which a caller can make a buffer of the value's size.
class DirectRead {
 public:
  explicit DirectRead(Pool& pool)
      : pool_(pool), pins_(pool.index.pins, pool.attachment->client()) {}

  // Keeps the key's value in place, and gives its size.
  [[nodiscard]] Result<std::uint64_t> pin(const Namespace& space, std::string_view key);
  // It must follow a pin that succeeded.
  void copy_to(void* buffer) const;

 private:
  Pool& pool_;
  ScopedPins pins_;
  Found found_;
  std::span<const MappedArena> arenas_;
};

// Tells, after a pin and its fence, whether the object is still there, and so will stay.
inline bool survived(const Pool& pool, Found found) {
  return pool.index.entries[found.id].stamp.load(std::memory_order_acquire) == found.stamp;
}

// A clear or an expiry hides a value without touching its entry, so one found earlier needs this.
inline bool is_still_stored(const Pool& pool, Found found) {
  return survived(pool, found) && pool.index.meta(found.id).put_at.load(kRelaxed) >
                                      pool.index.namespace_of(found.id).dead_until(pool.clock);
}

Failure out_of_pins(const Pool& pool);

// This is a value in the pool's memory, kept in place.
struct Pinned {
  std::shared_ptr<const void> pin;  // It keeps the pool attached too.
  Found found;
  std::uint64_t size = 0;
};
std::vector<Result<Pinned>> pin_values(Pool& pool, const Namespace& space, Keys keys,
                                       Purpose purpose, PinKind kind = PinKind::Held);
Result<std::vector<ConstPiece>> pieces_of(Pool& pool, EntryId pinned);
// Holds values under pins that a put can revoke. They must be used and dropped by one thread.
std::vector<std::optional<Held>> hold_revocably(Pool& pool, const Namespace& space, Keys keys);

// Returns nothing if the value has gone since it was found.
inline std::optional<ObjectInfo> describe(const Pool& pool, Found found) {
  if (!found) return std::nullopt;
  const ObjectInfo info{pool.index.entries[found.id].size.load(std::memory_order_relaxed),
                        found.stamp.serial()};
  if (!pool.index.entries.unchanged(found.id, found.stamp)) return std::nullopt;
  return info;
}

inline std::optional<ObjectInfo> describe(const Pool& pool, const Namespace& space,
                                          std::string_view key) {
  return describe(pool, pool.index.find(space, space.key(key)));
}

std::vector<Found> find_all(const Pool& pool, const Namespace& space, Keys keys);

}  // namespace npukit::store
