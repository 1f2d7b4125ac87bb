#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "base/size.h"

namespace npukit::store::disk {

inline constexpr std::uint64_t kHugePageBytes = 2 * kMiB;

// Large buffers lie in huge pages, since a request for scattered small ones can be several times
// slower. They are reused, since touching fresh pages costs more than filling them. It is
// thread-safe.
class Buffers {
 public:
  // It keeps spare buffers only while they and those in use come to less than `keep_bytes`.
  explicit Buffers(std::uint64_t keep_bytes);

  // Returns `size` bytes and their padding, or null if the host has none. They may outlive this.
  std::shared_ptr<char> take(std::uint64_t size);
  // Does the same for buffers that are dropped roughly in order. Small ones share a slab.
  std::shared_ptr<char> take_in_turn(std::uint64_t size);
  // Gives the spare buffers back to the system, if none was taken for a while.
  void trim();

 private:
  struct FreeList;
  std::shared_ptr<FreeList> free_list_;
  std::mutex slab_mutex_;
  std::weak_ptr<char> slab_;
  std::uint64_t slab_used_ = 0;
};

}  // namespace npukit::store::disk
