#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "store/core/copy/plan.h"
#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// It is thread-safe.
class ArenaMappings {
 public:
  explicit ArenaMappings(Attachment& attachment) : attachment_(attachment) {}

  // The list is by arena number, and lives as long as this object. It covers every object that was
  // pinned or reserved before the call. New arenas are mapped now, and their pages in the
  // background.
  Result<std::span<const MappedArena>> current() {
    const Snapshot* snapshot = latest_.load(std::memory_order_acquire);
    if (snapshot != nullptr && snapshot->ready == attachment_.index().header.ready_arenas.load(
                                                      std::memory_order_acquire)) {
      return snapshot->arenas;
    }
    return map_new_arenas();
  }

 private:
  struct Snapshot {
    std::uint32_t ready = 0;
    std::vector<MappedArena> arenas;
  };

  Result<std::span<const MappedArena>> map_new_arenas();
  void map_in_background(std::vector<std::span<std::byte>> ranges);

  Attachment& attachment_;
  std::mutex mutex_;
  std::vector<Segment> segments_;
  std::deque<Snapshot> snapshots_;  // Other threads may still be using the older ones.
  std::atomic<const Snapshot*> latest_{nullptr};
  std::vector<std::jthread> mappers_;
};

}  // namespace npukit::store
