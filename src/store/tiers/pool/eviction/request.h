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
    return batch.from == 0 && has_get() && latest_.from != 0;
  }
  // Returns the depth of the batch's first key.
  std::uint32_t add(const Batch& batch, Stamp first_stamp);

 private:
  [[nodiscard]] bool is_next_step(const Batch& batch) const {
    return batch.is_put == latest_.is_put && batch.end() == latest_.position;
  }
  [[nodiscard]] bool is_next_chunk(const Batch& batch) const;

  Stamp first_stamp_;
  Stamp from_;  // It is that of the latest batch that was not new.
  Batch latest_;
  std::uint32_t batches_;
  std::uint32_t keys_;
  std::uint32_t gets_;  // These two count calls, not steps.
  std::uint32_t puts_;
  std::uint32_t extensions_;  // It counts the puts of new keys. Each get allows one.
  std::uint32_t least_depth_;
  std::uint32_t read_end_;
  std::uint32_t put_depth_;  // The latest put's call began at this depth.
  std::uint32_t call_keys_;  // The latest put's call had this many.
  std::uint16_t ranks_;      // It is 0 if there may be none.
  std::uint16_t lone_gets_;  // This many requests in a row had one get.
};

}  // namespace npukit::store
