// Each System V shared-memory segment has a label that names its pool.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "npukit/error.h"

namespace npukit::store {

inline constexpr std::size_t kMaxPoolNameBytes = 100;

// This is the last bytes of every segment. The kernel reuses segment ids, so none is trusted
// without it.
struct SegmentLabel {
  static constexpr std::array<char, 8> kMagic = {'N', 'P', 'U', 'K', 'S', 'E', 'G', '\0'};
  static constexpr std::uint32_t kIndex = UINT32_MAX;

  std::array<char, 8> magic = kMagic;
  std::uint64_t pool_id = 0;
  std::uint64_t directory_device = 0;  // It tells one container's /dev/shm from another's.
  std::uint32_t arena = kIndex;
  std::array<char, kMaxPoolNameBytes> name{};  // It is padded with zeros.

  [[nodiscard]] std::string pool_name() const;
};
static_assert(sizeof(SegmentLabel) == 128);

// This is a mapping of a segment. The segment outlives it.
class Segment {
 public:
  // Makes a segment, mode 0600, with `bytes` of zeros before its label. No memory is committed,
  // unless `reserved_page_size` asks for reserved huge pages.
  static Result<Segment> create(const SegmentLabel& label, std::uint64_t bytes,
                                std::uint64_t reserved_page_size = 0,
                                std::optional<int> numa_node = {});
  // Fails with NotFound unless `id` is that part of that pool, and has at least `bytes`.
  static Result<Segment> attach(int id, std::uint64_t pool_id, std::uint32_t arena,
                                std::uint64_t bytes);

  [[nodiscard]] int id() const { return id_; }
  // Returns the bytes asked for, rounded up to whole pages.
  [[nodiscard]] std::span<std::byte> memory() const { return {mapping_.get(), bytes_}; }
  // Returns every page before the label's.
  [[nodiscard]] std::span<std::byte> address_range() const {
    return {mapping_.get(), range_bytes_};
  }

 private:
  struct Detach {
    void operator()(std::byte* mapping) const;
  };
  static Result<Segment> map(int id, std::uint64_t segment_bytes, std::uint64_t alignment);

  std::unique_ptr<std::byte, Detach> mapping_;
  std::size_t bytes_ = 0;
  std::size_t range_bytes_ = 0;
  int id_ = -1;
};

struct SegmentInfo {
  int id;
  std::uint32_t key;
  std::uint64_t bytes;
  std::uint64_t attachments;
  std::optional<SegmentLabel> label;  // It is missing if its maker was killed before writing it.

  [[nodiscard]] bool belongs_to(std::uint64_t pool_id) const;
  // Whoever lists segments attaches each for a moment, so this waits up to 250 ms for that to end.
  [[nodiscard]] bool is_unused() const;
};

// Returns this user's npukit segments in this IPC namespace.
std::vector<SegmentInfo> list_segments();

// The memory is freed when the last process detaches.
void remove_segment(int id);

}  // namespace npukit::store
