#pragma once

#include <array>
#include <span>

#include "store/tiers/pool/eviction/policy.h"
#include "store/tiers/pool/index/control_block.h"
#include "store/tiers/pool/index/entry_table.h"
#include "store/tiers/pool/index/extent_table.h"
#include "store/tiers/pool/index/key_table.h"
#include "store/tiers/pool/index/pins.h"
#include "store/tiers/pool/index/read_log.h"

namespace npukit::store {

// Holds the offset of each table in the segment. Only the pages in use take memory.
struct IndexLayout {
  explicit IndexLayout(std::uint64_t max_objects);

  std::uint64_t read_log, slab_table, pins, policy, overflow, buckets, extents, entries;
  std::uint64_t total_bytes;
};

class Index {
 public:
  // The header's max_objects must be set.
  explicit Index(std::byte* segment);

  IndexHeader& header;
  ControlBlock& control;
  EntryTable entries;
  KeyTable keys;
  ExtentTable extents;
  PinTable pins;
  ReadLog reads;
  Policy policy;

  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] std::uint64_t key_limit() const;
  // Returns the memory that the tables take.
  [[nodiscard]] std::uint64_t table_bytes() const;
  // Returns the parts in use of the three tables that grow with the number of keys.
  [[nodiscard]] std::array<std::span<std::byte>, 3> large_tables() const;
  // Moves what those tables have grown into onto huge pages. It can be slow: call it unlocked.
  void promote_growth() const;

 private:
  Index(std::byte* segment, const IndexLayout& layout);

  std::byte* segment_;
  IndexLayout layout_;
};

}  // namespace npukit::store
