#include "store/tiers/pool/eviction/request.h"

#include <algorithm>

namespace npukit::store {
namespace {

// These bound the time that it takes to put a request's keys in order.
constexpr std::uint32_t kMaxBatches = 1024;
constexpr std::uint32_t kMaxKeys = 1 << 17;
// After this many requests with one get, an engine is taken to have one rank.
constexpr std::uint32_t kMaxLoneGets = 8;

}  // namespace

Request Request::next(bool may_have_ranks) const {
  Request request{};
  request.chunk_keys_ = chunk_keys_;
  request.shares_keys_ = shares_keys_;
  const std::uint32_t later_keys = put_depth_ - read_end_;
  const bool was_chunked = later_keys != 0 || (puts_ != 0 && call_keys_ == chunk_keys_);
  request.later_keys_ = was_chunked ? (3 * later_keys_ + later_keys) / 4 : later_keys_;
  const bool ended_together = later_keys != 0 && puts_ > 1 && call_keys_ < chunk_keys_;
  request.in_turns_ = !ended_together && (in_turns_ || (turns_ != 0 && turns_ + 1U == ranks()));
  if (!may_have_ranks) return request;
  request.lone_gets_ = gets_ > 1 ? 0 : std::min<std::uint32_t>(lone_gets_ + gets_, kMaxLoneGets);
  const std::uint32_t earlier = request.lone_gets_ < kMaxLoneGets ? ranks_ : 1;
  request.ranks_ = gets_ > 1 ? std::min<std::uint32_t>(gets_, kMaxRanks) : std::max(earlier, 1U);
  return request;
}

// The ranks' calls are of one size, and a request's keys were also used together the time before.
bool Request::includes(const Batch& batch) const {
  if (batches_ == 0 || batches_ >= kMaxBatches || keys_ >= kMaxKeys) return false;
  if (is_next_step(batch) || batch.from >= first_stamp_) return true;
  if (!batch.is_put) {
    if (ranks_ == 0 || gets_ >= kMaxRanks || batch.end() != read_end_) return false;
    return gets_ < ranks_ || distance_to(batch) <= keys_ + batch.end();
  }
  if (puts_ < ranks_ && batch.end() == call_keys_) return true;
  if (is_next_chunk(batch) || is_next_turn(batch)) return true;
  return batch.from == 0 ? extensions_ < gets_ : was_adjacent(batch);
}

bool Request::was_adjacent(const Batch& batch) const {
  if (batch.from == 0 || from_ == 0) return false;
  const std::uint32_t span = std::max(keys_, latest_.keys * ranks()) + batch.position + kMaxRanks;
  // A later stamp is another rank's only if their keys alternated. Otherwise it may be a loop's.
  return batch.from < from_ ? distance_to(batch) <= span
                            : distance_to(batch) < std::min(batch.keys + gets_, 2 * kMaxRanks);
}

bool Request::refutes_ranks(const Batch& get) const {
  if (!has_get() || !latest_.is_put || latest_.from == 0 || get.from >= first_stamp_) return false;
  return get.end() + 1 >= read_end_ && get.end() <= read_end_ + 1 &&
         distance_to(get) <= 2 * kMaxRanks;
}

Stamp Request::distance_to(const Batch& batch) const {
  return std::max(batch.from, from_) - std::min(batch.from, from_);
}

bool Request::is_next_chunk(const Batch& batch) const {
  if (!batch.is_put || !latest_.is_put || batch.position != 0 || latest_.position != 0)
    return false;
  if (batch.from >= first_stamp_) return false;
  // Only the last chunk is shorter.
  if (batch.keys < call_keys_ && call_keys_ == chunk_keys_) return true;
  if (puts_ < ranks()) return in_turns_ && batch.keys == chunk_keys_ && call_keys_ == chunk_keys_;
  // The deeper keys of a request have the earlier stamps.
  return batch.keys == call_keys_ ||
         (was_adjacent(batch) && batch.from + latest_.keys <= latest_.from);
}

bool Request::is_next_turn(const Batch& batch) const {
  return batch.is_put && put_depth_ > read_end_ && puts_ < ranks() && turns_ + 1U < ranks() &&
         call_keys_ < chunk_keys_ && batch.end() == chunk_keys_;
}

std::uint32_t Request::ranks_to_put(const Batch& batch) const {
  return is_next_chunk(batch) || puts_ >= ranks() ? ranks() : ranks() - puts_;
}

std::uint64_t Request::keys_after_chunk(const Batch& batch) const {
  return batch.keys == chunk_keys_ ? std::uint64_t{later_keys_} * ranks() : 0;
}

std::uint32_t Request::ranks() const {
  if (shares_keys_) return 1;
  return std::max<std::uint32_t>(has_get() ? gets_ : ranks_, 1);
}

std::uint32_t Request::add(const Batch& batch, Stamp first_stamp) {
  const bool is_chunk = is_next_chunk(batch);
  if (batches_++ == 0) first_stamp_ = first_stamp;
  if (!batch.is_put) {
    if (has_get() && puts_ == 0) shares_keys_ = batch.from >= first_stamp_;
    put_depth_ = read_end_ = std::max(read_end_, batch.end());
  } else if (is_next_turn(batch)) {
    ++turns_;
    if (in_turns_) {
      put_depth_ = read_end_;
      puts_ = 0;
    }
  } else if (is_chunk) {
    put_depth_ += latest_.keys;
    puts_ = 0;
    if (batch.keys == call_keys_) chunk_keys_ = batch.keys;
  }
  if (!is_next_step(batch)) {
    if (!batch.is_put) extensions_ = std::min(extensions_, gets_);
    ++(batch.is_put ? puts_ : gets_);
    if (batch.is_put) call_keys_ = batch.end();
  }
  if (batch.position == 0 && batch.from == 0) ++extensions_;
  if (batch.from != 0 && batch.from < first_stamp_) from_ = batch.from;
  keys_ += batch.keys;
  latest_ = batch;
  const std::uint32_t depth = (batch.is_put ? put_depth_ : 0) + batch.position;
  least_depth_ = batches_ == 1 ? depth : std::min(least_depth_, depth);
  return depth;
}

}  // namespace npukit::store
