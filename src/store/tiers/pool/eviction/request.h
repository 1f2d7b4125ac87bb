#pragma once

#include <cstdint>

#include "store/tiers/pool/eviction/node.h"

namespace npukit::store {

// Describes a get or a put, or one step of a large one. A call's last step comes first.
struct Batch {
  // It is the previous use of a get's last key or of a put's first, or 0 if that key is new.
  Stamp from;
  std::uint32_t position;  // Its call has this many keys before it.
  std::uint32_t keys;
  bool is_put;

  [[nodiscard]] std::uint32_t end() const { return position + keys; }
};

// One request reaches the pool as several batches: each rank gets its part of a prefix, and puts
// its part of the rest, perhaps in chunks. This follows the latest request, to work out how deep in
// the prefix each batch lies. In shared memory, all zeros is a request with no batches.
class Request {
 public:
  static constexpr std::uint32_t kMaxRanks = 16;

  // Its keys have this stamp or a later one.
  [[nodiscard]] Stamp first_stamp() const { return first_stamp_; }
  [[nodiscard]] std::uint32_t batches() const { return batches_; }
  [[nodiscard]] bool has_get() const { return gets_ != 0; }
  [[nodiscard]] std::uint32_t keys() const { return keys_; }
  [[nodiscard]] std::uint32_t least_depth() const { return least_depth_; }
  [[nodiscard]] const Batch& latest() const { return latest_; }

  // Returns a request with no batches, which expects as many ranks as the latest ones had. Until
  // the pool has seen much traffic, equal batches are not taken for ranks.
  [[nodiscard]] Request next(bool may_have_ranks) const;
  // Tells whether the batch looks like a part of it.
  [[nodiscard]] bool includes(const Batch& batch) const;
  // Nothing shows whether the first new keys after a get extend what it read.
  [[nodiscard]] bool is_guess(const Batch& batch) const {
    return batch.from == 0 && has_get() && latest_.from != 0 && !is_next_chunk(batch);
  }
  // Tells whether a put looks like the next chunk. It may as well be the next of several documents.
  [[nodiscard]] bool is_next_chunk(const Batch& batch) const;
  // Tells whether a put's first key was last used just as if it came next in this prefix.
  [[nodiscard]] bool was_adjacent(const Batch& batch) const;
  // Returns the number of puts like this one to expect at its depth, itself included.
  [[nodiscard]] std::uint32_t ranks_to_put(const Batch& batch) const;
  // Estimates the keys that all ranks will put in later chunks.
  [[nodiscard]] std::uint64_t keys_after_chunk(const Batch& batch) const;
  // Every rank gets before any puts. So a get that lay beside the last, but comes after the put of
  // what that one lacked, is another prompt's.
  [[nodiscard]] bool refutes_ranks(const Batch& get) const;
  // Returns the depth of the batch's first key.
  std::uint32_t add(const Batch& batch, Stamp first_stamp);

 private:
  [[nodiscard]] bool is_next_step(const Batch& batch) const {
    return batch.is_put == latest_.is_put && batch.end() == latest_.position;
  }
  // Tells whether a full chunk follows a last one that not every rank has put.
  [[nodiscard]] bool is_next_turn(const Batch& batch) const;
  [[nodiscard]] Stamp distance_to(const Batch& batch) const;
  // Returns the number of ranks that put keys of their own.
  [[nodiscard]] std::uint32_t ranks() const;

  Stamp first_stamp_;
  Stamp from_;  // It is that of the latest batch that was not new.
  Batch latest_;
  std::uint16_t batches_;
  std::uint16_t extensions_;  // It counts the puts of new keys. Each get allows one.
  std::uint32_t keys_;
  std::uint16_t gets_;  // These two count calls, not steps.
  std::uint16_t puts_;  // It starts again with each chunk.
  std::uint32_t least_depth_;
  std::uint32_t read_end_;
  std::uint32_t put_depth_;   // The latest put's call began at this depth.
  std::uint32_t call_keys_;   // The latest put's call had this many.
  std::uint32_t chunk_keys_;  // The latest two equal chunks, of any request, had this many.
  std::uint32_t later_keys_;  // Recent requests in chunks put this many after the first chunk.
  std::uint8_t turns_;        // This many times, a full chunk has come after a last one.
  bool shares_keys_ : 1;      // The ranks get the same keys, so they put one copy in all.
  bool in_turns_ : 1;         // Each rank puts all its chunks before the next rank begins.
  std::uint8_t ranks_;        // It is 0 if there may be none.
  std::uint8_t lone_gets_;    // This many requests in a row had one get.
};

}  // namespace npukit::store
