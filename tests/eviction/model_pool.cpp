#include "eviction/model_pool.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace npukit::test {

using store::EntryId;
using store::Policy;
using store::Use;

ModelPool::ModelPool(const Options& options)
    : capacity_(options.space * kBlockBytes),
      hash_seed_(options.hash_seed),
      entries_(8 * options.space + 1),
      region_(map_zeros(Policy::memory_bytes(options.max_objects))),
      policy_(region_.get(), options.max_objects,
              {reinterpret_cast<std::byte*>(&entries_[0].node), sizeof(Entry)}) {
  for (auto id = static_cast<EntryId>(entries_.size() - 1); id != 0; --id) free_ids_.push_back(id);
}

std::size_t ModelPool::longest_prefix(std::span<const Key> keys) const {
  return std::ranges::find_if(keys, [&](Key key) { return !contains(key); }) - keys.begin();
}

void ModelPool::get(std::span<const Key> keys) {
  std::vector<EntryId> ids;
  for (const Key key : keys) ids.push_back(ids_[key]);
  policy_.read(ids);
}

void ModelPool::put(std::span<const Key> keys, std::uint64_t bytes) {
  std::uint64_t absent = std::ranges::count_if(keys, [&](Key key) { return !contains(key); });
  if (used_ + absent * bytes > capacity_ && !contains(keys.front())) {
    policy_.expect(hash_of(keys.front()), keys.size(), absent * bytes);
  }
  while (used_ + absent * bytes > capacity_) absent += std::ranges::count(keys, evict());

  std::vector<Policy::Put> batch;
  for (const Key key : keys) {
    const bool existed = contains(key);
    if (!existed) {
      if (key >= ids_.size()) ids_.resize(2 * std::size_t{key} + 1);
      ids_[key] = free_ids_.back();
      free_ids_.pop_back();
      entries_[ids_[key]] = {.key = key, .bytes = bytes};
      std::memset(&node(key), 0xa5, sizeof(store::PolicyNode));
      used_ += bytes;
    }
    batch.push_back({use_of(key), existed});
  }
  policy_.stored(batch);
}

void ModelPool::remove(Key key) {
  policy_.removed(use_of(key));
  release(key);
}

Key ModelPool::evict() {
  const Key key = entries_.at(policy_.victim()).key;
  policy_.evicted(use_of(key));
  release(key);
  return key;
}

std::size_t ModelPool::serve(std::span<const Key> request) {
  request = request.first(std::min<std::size_t>(request.size(), capacity_ / kBlockBytes));
  const std::size_t hits = longest_prefix(request);
  get(request.first(hits));
  put(request.subspan(hits));
  return hits;
}

std::vector<Use> ModelPool::live() const {
  std::vector<Use> uses;
  for (Key key = 0; key < ids_.size(); ++key) {
    if (contains(key)) uses.push_back(use_of(key));
  }
  return uses;
}

std::vector<std::string> ModelPool::problems() const {
  std::vector<std::string> found;
  policy_.check(live(), found);
  return found;
}

std::vector<Key> ModelPool::eviction_order() {
  std::vector<Key> order;
  while (policy_.victim() != 0) order.push_back(evict());
  return order;
}

std::unique_ptr<std::byte, ModelPool::Unmap> ModelPool::map_zeros(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, bytes, MADV_NOHUGEPAGE);  // So that a test can count the pages touched.
  return {static_cast<std::byte*>(memory), Unmap{bytes}};
}

std::uint64_t ModelPool::hash_of(Key key) const {
  return XXH3_64bits_withSeed(&key, sizeof key, hash_seed_);
}

Use ModelPool::use_of(Key key) const {
  return {ids_[key], hash_of(key), entries_[ids_[key]].bytes};
}

void ModelPool::release(Key key) {
  used_ -= entries_[ids_[key]].bytes;
  std::memset(&node(key), 0x5a, sizeof(store::PolicyNode));
  free_ids_.push_back(std::exchange(ids_[key], 0));
}

}  // namespace npukit::test
