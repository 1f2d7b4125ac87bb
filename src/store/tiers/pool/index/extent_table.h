#pragma once

#include <span>
#include <string>
#include <vector>

#include "store/tiers/pool/index/layout.h"

namespace npukit::store {

// This segregated-fit allocator keeps its records in the index, so that arenas hold nothing but
// values. An allocation may take several extents, so it succeeds whenever enough bytes are free. An
// owned chain's addresses, sizes and `next` links do not change; all else needs the writer lock.
class ExtentTable {
 public:
  static std::uint64_t max_extents(std::uint64_t max_objects) {
    return 4 * max_objects + (1 << 20);
  }

  ExtentTable(IndexHeader& header, std::byte* extents)
      : header_(&header), state_(&header.extents), extents_(reinterpret_cast<Extent*>(extents)) {}

  const Extent& operator[](ExtentId id) const { return extents_[id]; }

  [[nodiscard]] std::uint64_t free_bytes() const { return state_->free_bytes.get(); }
  // An allocation uses up at most one record.
  [[nodiscard]] std::uint64_t spare_records() const;
  // No record has this id or a higher one.
  [[nodiscard]] std::uint64_t records() const { return state_->high_water.get() + 1; }
  [[nodiscard]] std::uint64_t table_bytes() const { return records() * sizeof(Extent); }

  struct Chain {
    ExtentId first = 0;
    std::uint64_t extents = 0;
  };
  // `space` is a multiple of the granule, and at most free_bytes(). Prefers one extent to several,
  // and then the arenas of `numa_node` to others.
  Chain allocate(std::uint64_t space, int numa_node);
  void release(ExtentId first);
  void add_arena(std::uint32_t arena);

  // An arena shrinks behind a fence. Nothing past it is allocated, or counts as free.

  // Returns the offset of the fence, or else the arena's size. It needs no lock.
  [[nodiscard]] std::uint64_t limit(std::uint32_t arena) const;
  // Moves the fence towards `offset`, past a bounded number of extents. `cursor` starts as 0, and
  // saves the next call a search.
  void move_fence(std::uint32_t arena, std::uint64_t offset, ExtentId& cursor);
  // Returns the bytes of a chain that lie before their arenas' fences.
  [[nodiscard]] std::uint64_t bytes_before_fences(ExtentId first) const;
  [[nodiscard]] std::uint64_t bytes_owned_past_fences() const;
  // Takes the free space at the arena's end, as far as it is past the fence, out of the arena.
  void cut(std::uint32_t arena);
  // The arena must have no fence, and pages up to `size`.
  void extend(std::uint32_t arena, std::uint64_t size);

  // This is what one entry says that it owns.
  struct Claim {
    ExtentId first;
    std::uint64_t space;
  };
  // `is_owned` has a flag for each record. It makes everything free but the chains that begin at
  // those that are set, which it does not disturb.
  void rebuild(std::vector<bool> is_owned);
  void check(std::span<const Claim> claims, std::vector<std::string>& problems) const;

 private:
  // Lists the ends of each run of owned extents that are neighbours and are linked as such.
  struct Runs {
    std::vector<ExtentId> firsts;
    std::vector<ExtentId> lasts;
  };

  [[nodiscard]] Runs find_runs(const std::vector<bool>& is_owned);
  [[nodiscard]] std::vector<std::uint32_t> ready_arenas() const;
  [[nodiscard]] ExtentId best_fit(std::uint64_t space, int numa_node) const;
  [[nodiscard]] ExtentId fit_in(const FreeLists& lists, std::uint64_t space) const;
  [[nodiscard]] ExtentId largest() const;
  [[nodiscard]] ArenaTail& tail(std::uint32_t arena) const { return header_->resize.tails[arena]; }
  [[nodiscard]] bool is_free(ExtentId id) const {
    return id != 0 && extents_[id].previous != Extent::kOwned;
  }
  void sort_by_address(std::vector<ExtentId>& ids) const;
  ExtentId new_record();
  void drop_record(ExtentId id);
  // Makes a free extent that follows `before` in its arena.
  ExtentId add_free(Address address, std::uint64_t size, ExtentId before, ExtentId after);
  // Frees an extent that is in no list, and returns the one that it has become part of.
  ExtentId merge_and_list(ExtentId id);
  void list(ExtentId id);
  void unlist(ExtentId id);
  void absorb_next(ExtentId id);

  IndexHeader* header_;
  ExtentTableState* state_;
  Extent* extents_;
};

}  // namespace npukit::store
