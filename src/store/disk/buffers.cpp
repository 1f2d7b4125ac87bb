#include "store/disk/buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "store/disk/format.h"

namespace npukit::store::disk {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::uint64_t kSmallestMapping = 64 * kKiB;
constexpr auto kIdleTime = std::chrono::seconds(5);

struct Unmap {
  std::uint64_t size = 0;
  void operator()(char* data) const { munmap(data, size); }
};
using Mapping = std::unique_ptr<char, Unmap>;

Mapping map(std::uint64_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, size, MADV_HUGEPAGE);
  // A fork would make the pages copy-on-write under a direct read.
  madvise(data, size, MADV_DONTFORK);
  return {static_cast<char*>(data), Unmap{size}};
}

}  // namespace

struct Buffers::Shelf {
  std::uint64_t keep_bytes = 0;
  std::mutex mutex;
  std::multimap<std::uint64_t, Mapping> spare;
  std::uint64_t total_bytes = 0;  // Spare and in use.
  Clock::time_point last_taken;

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

Buffers::Buffers(std::uint64_t keep_bytes) : shelf_(std::make_shared<Shelf>()) {
  shelf_->keep_bytes = keep_bytes;
}

std::shared_ptr<char> Buffers::take(std::uint64_t size) {
  if (size < kSmallestMapping) {
    void* data = std::aligned_alloc(kBlockBytes, std::max(padded(size), kBlockBytes));
    return {static_cast<char*>(data), [](char* small) { std::free(small); }};
  }
  size = round_up(size, std::bit_floor(size) / 8);  // Similar sizes share buffers.
  Mapping mapping;
  std::vector<Mapping> surplus;
  {
    const std::scoped_lock lock(shelf_->mutex);
    shelf_->last_taken = Clock::now();
    if (auto node = shelf_->spare.extract(size)) {
      mapping = std::move(node.mapped());
    } else {
      shelf_->total_bytes += size;
      surplus = shelf_->shrink_to(shelf_->keep_bytes);
    }
  }
  if (!mapping) mapping = map(size);
  return {mapping.release(), [shelf = shelf_, size](char* data) {
            Mapping returned(data, Unmap{size});
            const std::scoped_lock lock(shelf->mutex);
            if (returned && shelf->total_bytes <= shelf->keep_bytes) {
              shelf->spare.emplace(size, std::move(returned));
            } else {
              shelf->total_bytes -= size;
            }
          }};
}

void Buffers::trim() {
  std::vector<Mapping> surplus;
  const std::scoped_lock lock(shelf_->mutex);
  if (Clock::now() - shelf_->last_taken > kIdleTime) surplus = shelf_->shrink_to(0);
}

}  // namespace npukit::store::disk
