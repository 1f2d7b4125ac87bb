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
  if (!may_have_ranks) return request;
  request.lone_gets_ = gets_ > 1 ? 0 : std::min<std::uint32_t>(lone_gets_ + gets_, kMaxLoneGets);
  const std::uint32_t earlier = request.lone_gets_ < kMaxLoneGets ? ranks_ : 1;
  request.ranks_ = gets_ > 1 ? std::min(gets_, kMaxRanks) : std::max(earlier, 1U);
  return request;
}

// The ranks' calls are of one size, and a request's keys were also used together the time before.
bool Request::includes(const Batch& batch) const {
  if (batches_ == 0 || batches_ >= kMaxBatches || keys_ >= kMaxKeys) return false;
  if (is_next_step(batch) || batch.from >= first_stamp_) return true;
  const Stamp distance = std::max(batch.from, from_) - std::min(batch.from, from_);
  if (!batch.is_put) {
    if (ranks_ == 0 || gets_ >= kMaxRanks || batch.end() != read_end_) return false;
    return gets_ < ranks_ || distance <= keys_ + batch.end();
  }
  if (puts_ < ranks_ && batch.end() == call_keys_) return true;
  if (batch.from == 0) return extensions_ < gets_;
  if (from_ == 0) return false;
  // A later stamp is another rank's only if their keys alternated. Otherwise it may be a loop's.
  return batch.from < from_ ? distance <= keys_ + batch.position + kMaxRanks
                            : distance < std::min(batch.keys + gets_, 2 * kMaxRanks);
}

// The deeper keys of a request have the earlier stamps, and the ranks' keys alternate.
bool Request::is_next_chunk(const Batch& batch) const {
  return latest_.is_put && latest_.from != 0 && latest_.position == 0 && batch.position == 0 &&
         batch.from + latest_.keys <= latest_.from;
}

std::uint32_t Request::add(const Batch& batch, Stamp first_stamp) {
  if (batches_++ == 0) first_stamp_ = first_stamp;
  if (!batch.is_put) {
    put_depth_ = read_end_ = std::max(read_end_, batch.end());
  } else if (is_next_chunk(batch)) {
    put_depth_ += latest_.keys;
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
