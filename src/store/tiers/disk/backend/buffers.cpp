#include "store/tiers/disk/backend/buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "store/tiers/disk/backend/format.h"

#include "store/core/clock.h"

namespace npukit::store::disk {

struct Unmap {
  std::uint64_t size = 0;
  void operator()(char* data) const { munmap(data, size); }
};
using Mapping = std::unique_ptr<char, Unmap>;

namespace {

constexpr std::uint64_t kSlabBytes = 16 * kMiB;
constexpr auto kIdleTime = std::chrono::seconds(5);

// Older kernels do not align a mapping for huge pages by themselves.
Mapping map(std::uint64_t size) {
  void* start = mmap(nullptr, size + kHugePageBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  const std::uint64_t lead = round_up(address, kHugePageBytes) - address;
  char* data = static_cast<char*>(start) + lead;
  if (lead > 0) munmap(start, lead);
  munmap(data + size, kHugePageBytes - lead);
  madvise(data, size, MADV_HUGEPAGE);
  // A fork would make the pages copy-on-write under a direct read.
  madvise(data, size, MADV_DONTFORK);
  return {data, Unmap{size}};
}

}  // namespace

struct Buffers::FreeList {
  std::uint64_t keep_bytes = 0;
  std::mutex mutex;
  std::multimap<std::uint64_t, Mapping> spare;
  std::uint64_t total_bytes = 0;  // It counts buffers in use too.
  Deadline last_taken;

  // Moves spare buffers out, for the caller to unmap without the lock.
  std::vector<Mapping> shrink_to(std::uint64_t bytes) {
    std::vector<Mapping> surplus;
    while (total_bytes > bytes && !spare.empty()) {
      auto node = spare.extract(spare.begin());
      total_bytes -= node.key();
      surplus.push_back(std::move(node.mapped()));
    }
    return surplus;
  }
};

Buffers::Buffers(std::uint64_t keep_bytes) : free_list_(std::make_shared<FreeList>()) {
  free_list_->keep_bytes = keep_bytes;
}

std::shared_ptr<char> Buffers::take(std::uint64_t size) {
  if (size < kHugePageBytes) {
    void* data = std::aligned_alloc(kBlockBytes, std::max(padded(size), kBlockBytes));
    return {static_cast<char*>(data), [](char* small) { std::free(small); }};
  }
  // Similar sizes share buffers.
  size = round_up(size, std::max(std::bit_floor(size) / 8, kHugePageBytes));
  Mapping mapping;
  std::vector<Mapping> surplus;
  {
    const std::scoped_lock lock(free_list_->mutex);
    free_list_->last_taken = Clock::now();
    if (auto node = free_list_->spare.extract(size)) {
      mapping = std::move(node.mapped());
    } else {
      free_list_->total_bytes += size;
      surplus = free_list_->shrink_to(free_list_->keep_bytes);
    }
  }
  if (!mapping) mapping = map(size);
  return {mapping.release(), [free_list = free_list_, size](char* data) {
            Mapping returned(data, Unmap{size});
            const std::scoped_lock lock(free_list->mutex);
            if (returned && free_list->total_bytes <= free_list->keep_bytes) {
              // It goes to the front, to be taken again while it is in the cache.
              free_list->spare.emplace_hint(free_list->spare.lower_bound(size), size,
                                            std::move(returned));
            } else {
              free_list->total_bytes -= size;
            }
          }};
}

std::shared_ptr<char> Buffers::take_in_turn(std::uint64_t size) {
  if (size > kSlabBytes / 4) return take(size);
  const std::scoped_lock lock(slab_mutex_);
  std::shared_ptr<char> slab = slab_.lock();
  if (!slab || slab_used_ + padded(size) > kSlabBytes) {
    slab = take(kSlabBytes);
    if (!slab) return nullptr;
    slab_ = slab;
    slab_used_ = 0;
  }
  return {slab, slab.get() + std::exchange(slab_used_, slab_used_ + padded(size))};
}

void Buffers::trim() {
  std::vector<Mapping> surplus;
  const std::scoped_lock lock(free_list_->mutex);
  if (Clock::now() - free_list_->last_taken > kIdleTime) surplus = free_list_->shrink_to(0);
}

}  // namespace npukit::store::disk
