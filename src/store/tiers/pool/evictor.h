#pragma once

#include "store/tiers/pool/index_writer.h"

namespace npukit::store {

// This is an amount of both things that a pool can run out of.
struct Space {
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;

  static Space for_value(std::uint64_t size) { return {space_for(size), 1}; }
  [[nodiscard]] bool holds(Space need) const {
    return need.bytes <= bytes && need.objects <= objects;
  }
  Space operator+(Space other) const { return {bytes + other.bytes, objects + other.objects}; }
  Space operator-(Space other) const {
    return {bytes - std::min(bytes, other.bytes), objects - std::min(objects, other.objects)};
  }
};

// Says how much space a put can get, depending on how long it waits.
struct SpaceForecast {
  Space by_evicting;    // This is available now.
  Space after_writers;  // This waits for current writes, and for the store's own copies.
  Space after_readers;  // This also waits for current reads. Users hold the rest.
};

// Decides what can fit, and evicts only for that, within one hold of the writer lock.
class Evictor {
 public:
  // The space is for values of `owner`, and so within its quota.
  explicit Evictor(IndexWriter& writer, const NamespaceRecord* owner = nullptr);

  [[nodiscard]] Space free() const;
  // Tells whether the index may not grow, for lack of memory.
  [[nodiscard]] bool index_is_capped() const { return object_limit_ < index_.key_limit(); }
  // Tells whether `need` fits with no eviction, once dead values' and dead clients' space is freed.
  [[nodiscard]] bool has_space_for(Space need);
  // Returns nothing if eviction is sure to make space for `need`.
  [[nodiscard]] std::optional<SpaceForecast> shortage(Space need);
  // It may fall short if readers pin the victims meanwhile.
  void evict_for(Space need);
  // Evicts what the owner has above its quota.
  void evict_to_quota() { evict(0, {}); }

  // A put that needs most of the pool would never find it free of other writers. So the oldest
  // waiting put gets space first, for a while. `since_ns` is when the caller began to wait, or 0.
  [[nodiscard]] bool must_yield(std::uint64_t since_ns) const;
  void set_waiting(std::uint64_t since_ns);

 private:
  [[nodiscard]] Space free_in_pool() const;
  [[nodiscard]] std::uint64_t free_in_quota() const;
  [[nodiscard]] Space evictable() const;
  // It leaves out retained values, and with `only` those of other namespaces.
  [[nodiscard]] Space pinned_space(std::span<const EntryId> ids, EntryState state,
                                   const NamespaceRecord* only = nullptr) const;
  void limit_to_quota(SpaceForecast& forecast, const PinnedSet& pinned) const;
  void evict(std::uint64_t in_quota, Space in_pool);
  void prefetch_after(EntryId victim) const;
  [[nodiscard]] std::uint32_t least_recent_policy() const;
  // With `is_own`, it is one of the owner's.
  [[nodiscard]] EntryId next_victim(bool is_own);

  IndexWriter& writer_;
  Index& index_;
  const NamespaceRecord* limited_;  // It is null without a quota.
  std::uint64_t object_limit_;
  std::uint64_t second_chances_ = 0;
};

}  // namespace npukit::store
