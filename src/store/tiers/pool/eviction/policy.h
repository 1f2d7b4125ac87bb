// Decides which entry a full pool evicts. docs/eviction.md explains how.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "store/tiers/pool/eviction/ghost_table.h"
#include "store/tiers/pool/eviction/node.h"

namespace npukit::store {

struct Batch;
struct Cohort;
struct PolicyState;
class Request;

struct Use {
  EntryId id;
  std::uint64_t hash;   // It is the key's XXH3-64.
  std::uint64_t bytes;  // It is the space taken, and may be 0.
};

// This is a view of state in shared memory, of which every process makes its own. The caller holds
// the pool's writer lock. Only rebuild() and check() take more than constant time per key.
class Policy {
 public:
  struct Put {
    Use use;
    bool existed;  // The key was stored already. That makes it recent, but is not a reuse.
  };

  // Holds the entries of an order that is to be rebuilt.
  struct Members {
    struct Member {
      std::uint32_t stamp;  // It has the low bits only, which halves the work of sorting.
      EntryId id;
    };
    std::vector<Member> stamped;
    std::vector<EntryId> unstamped;
    Stamp earliest = UINT64_MAX;
    Stamp latest = 0;
    std::uint64_t weight = 0;
  };

  // Returns the size of the region, which is sparse, zero-filled and page-aligned.
  static std::size_t memory_bytes(std::uint64_t max_objects);
  // Writes nothing.
  Policy(std::byte* memory, std::uint64_t max_objects, NodeTable nodes);

  // A batch lists a prefix's head first. If it is a step of a larger call, `position` keys of that
  // call come before it.

  // Announces a put whose first key is not stored, before the evictions that make space for it.
  void expect(std::uint64_t first_hash, std::uint32_t keys, std::uint64_t bytes,
              std::uint32_t position = 0);
  // Reports a put, after those evictions.
  void stored(std::span<const Put> puts, std::uint32_t position = 0);
  // Reports a get. Look-ups are not reported.
  void read(std::span<const EntryId> ids, std::uint32_t position = 0);
  // Reports a get whose time is not known.
  void read(const Use& use);

  // Returns the next entry to evict, or 0 if there is none. It stays in the order.
  [[nodiscard]] EntryId victim();
  // Lets the caller prefetch the entry, or 0, that is likely to follow a victim.
  [[nodiscard]] EntryId likely_after(EntryId victim) const { return nodes_[victim].newer; }
  // Call it ahead of evicted() and stored(). It needs no lock.
  void prefetch_ghost(std::uint64_t hash) const;
  void evicted(const Use& use);
  // Works like evicted(), but the key is not remembered.
  void removed(const Use& use);
  // Until the next stored(), victim() offers every other entry before this pinned one.
  void postpone(EntryId id);

  // A pool can have several orders. They keep to one clock, so that their ages can be compared.
  [[nodiscard]] Stamp clock() const;
  void advance_clock(Stamp now);
  // Returns 0 if the order is empty.
  [[nodiscard]] Stamp earliest_use() const;

  // Recovers from a writer that died in any call, this one included. The region and the nodes may
  // hold any bytes; the age order, the usages and what was learnt survive where they are intact.
  void rebuild(std::span<const Use> live);
  // These do the same for a caller that visits the entries anyway, and enlists each live one.
  void enlist(Members& members, const Use& use) const;
  void rebuild_from(Members members);
  // Describes each invariant that does not hold, whatever the bytes are.
  void check(std::span<const Use> live, std::vector<std::string>& problems) const;
  // Returns the size of the state and of the ghost table, which is all that it uses of the region.
  [[nodiscard]] std::uint64_t touched_bytes() const;

 private:
  struct Predecessor;

  static std::uint32_t weight_of(const Use& use);
  [[nodiscard]] std::uint64_t buckets_for(std::uint64_t live_keys) const;
  [[nodiscard]] std::atomic_ref<std::uint64_t> ghost_buckets() const;
  [[nodiscard]] GhostTable ghosts() const;

  [[nodiscard]] EntryId oldest() const;
  [[nodiscard]] EntryId first_of(Cohort cohort) const;
  [[nodiscard]] Cohort cheapest_cohort(bool may_be_early) const;

  // Tells whether the batch may be a part of the latest request.
  [[nodiscard]] bool continues_request(const Batch& batch) const;
  // Charges for a put that shows that its keys were wrongly taken for a chunk.
  void judge_chunk(const Batch& batch, const Ghost& ghost);
  // Ends the latest request and the newest band, unless the batch belongs in them.
  void begin(const Batch& batch, std::uint64_t weight);
  void open_band();
  void order_by_depth(const Request& request);
  // Sets up the node of a new entry. Returns true if LRU would have had a hit instead.
  bool admit(const Use& use, bool ends_batch, Predecessor& predecessor);
  void note_use(PolicyNode& node, Stamp last_use, Predecessor& predecessor);
  void earn_credit(std::uint64_t uses);
  void grow_ghost_table();

  // Makes the entry the newest of its class, and counts it in the newest band and in the stack.
  void link(EntryId id);
  // Takes it out of its list. It stays in the counts, as a ghost does.
  void unlink(EntryId id);
  void uncount(Stamp used_at, Usage usage, std::uint64_t weight);
  // Does both.
  void withdraw(EntryId id);

  PolicyState* state_;
  GhostTable::Bucket* buckets_;
  std::uint64_t max_buckets_;
  NodeTable nodes_;
};

}  // namespace npukit::store
