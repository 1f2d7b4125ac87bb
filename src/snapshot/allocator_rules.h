// How PyTorch's caching allocator sizes its blocks and segments.
#pragma once

#include "npukit/snapshot.h"

namespace npukit::snapshot {

inline constexpr std::int64_t kGranule = 512;
inline constexpr std::int64_t kSmallLimit = 1 << 20;  // Larger blocks go to large segments.
inline constexpr std::int64_t kSmallSegment = 2 << 20;
inline constexpr std::int64_t kLargeSegment = 20 << 20;

constexpr std::int64_t round_to(std::int64_t bytes, std::int64_t step) {
  return (bytes + step - 1) / step * step;
}

constexpr SegmentType type_for_block(std::int64_t size) {
  return size <= kSmallLimit ? SegmentType::Small : SegmentType::Large;
}

// What the allocator asks of the device when no cached block fits.
constexpr std::int64_t segment_for_block(std::int64_t size) {
  if (size <= kSmallLimit) return kSmallSegment;
  return size < kLargeSegment / 2 ? kLargeSegment : round_to(size, kSmallSegment);
}

// Events do not record a segment's type. Expandable ones grow by 2 MiB if small, else by 20 MiB.
constexpr SegmentType likely_type(std::int64_t size, bool expandable) {
  const bool small = expandable ? size % kLargeSegment != 0 : size <= kSmallSegment;
  return small ? SegmentType::Small : SegmentType::Large;
}

SegmentType type_named(std::string_view name, const Segment& segment);

// Adds the block to the segment's sums. One with no address follows the last.
void append_block(Segment& segment, Block block);

// The rounding in force for one file, from its settings and its live blocks.
class Rounding {
 public:
  explicit Rounding(const Snapshot& file);

  [[nodiscard]] bool from_npu() const { return from_npu_; }
  [[nodiscard]] std::int64_t block_size(std::int64_t requested) const;

 private:
  bool from_npu_ = false;
  std::int64_t padding_ = 0;
  std::array<std::int64_t, 16> divisions_{};  // For sizes from 1 MiB, 2 MiB, 4 MiB...
};

}  // namespace npukit::snapshot
