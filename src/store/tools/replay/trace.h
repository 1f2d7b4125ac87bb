// Reads request traces in Mooncake's format: one JSON object a line, with a list of `hash_ids`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/size.h"
#include "npukit/error.h"

namespace npukit::store {

inline constexpr std::size_t kMaxTraceLineBytes = 16 * kMiB;
inline constexpr std::size_t kMaxTraceNesting = 64;

// A trace's ids are renumbered from 0, in the order in which they first appear.
using BlockId = std::uint32_t;

class Trace {
 public:
  void add_request(std::span<const BlockId> blocks);

  // The number of requests.
  [[nodiscard]] std::size_t size() const { return ends_.size(); }
  // A request's blocks, first to last.
  [[nodiscard]] std::span<const BlockId> operator[](std::size_t request) const;
  // The sum of the requests' lengths.
  [[nodiscard]] std::uint64_t references() const { return blocks_.size(); }
  // One more than the highest block id.
  [[nodiscard]] std::size_t distinct_blocks() const { return distinct_blocks_; }

 private:
  std::vector<BlockId> blocks_;
  std::vector<std::size_t> ends_;
  std::size_t distinct_blocks_ = 0;
};

// "-" is standard input. `encoding` is as for TextReader. Ids are any signed or
// unsigned 64-bit integers; other fields and blank lines are ignored. A file that is not a trace
// is InvalidArgument, with the number of the first bad line.
Result<Trace> read_trace(const std::string& path, const std::string& encoding = {});

}  // namespace npukit::store
