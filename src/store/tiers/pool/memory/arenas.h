#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "store/core/copy/plan.h"
#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// It is thread-safe.
class ArenaMappings {
 public:
  // It runs an action while no arena can grow, or not at all.
  using Guard = void (*)(Attachment&, const std::function<void()>&);

  ArenaMappings(Attachment& attachment, Guard guard)
      : attachment_(attachment), while_no_arena_grows_(guard) {}

  // The list is by arena number, and lives as long as this object. It covers every object that was
  // pinned or reserved before the call. New arenas are mapped now, and their pages in the
  // background.
  Result<std::span<const MappedArena>> current() {
    const Snapshot* snapshot = latest_.load(std::memory_order_acquire);
    if (snapshot != nullptr && snapshot->changes == changes()) return snapshot->arenas;
    return map_changes();
  }

  // Returns all that an arena which current() has listed can grow to.
  std::span<std::byte> address_range(std::uint32_t arena);

 private:
  struct Snapshot {
    std::uint32_t changes = 0;
    std::vector<MappedArena> arenas;
  };
  struct Mapping {
    Segment segment;
    std::uint32_t growths = 0;
  };
  struct NewPages {
    std::span<std::byte> pages;
    const ArenaRecord* arena = nullptr;  // It is null for the index.
    std::byte* arena_start = nullptr;
  };
  struct Mapper {
    std::atomic<bool> done{false};
    std::jthread thread;
  };

  [[nodiscard]] std::uint32_t changes() const {
    const IndexHeader& header = attachment_.index().header;
    return header.ready_arenas.load(std::memory_order_acquire) +
           header.arena_resizes.load(std::memory_order_acquire);
  }
  Result<std::span<const MappedArena>> map_changes();
  Result<Mapping*> attach(std::uint32_t arena);
  void map_in_background(std::vector<NewPages> ranges);
  void map(const NewPages& range, const std::stop_token& stop);

  Attachment& attachment_;
  Guard while_no_arena_grows_;
  std::mutex mutex_;
  std::map<std::uint32_t, Mapping> mappings_;
  std::deque<Snapshot> snapshots_;  // Other threads may still be using the older ones.
  std::atomic<const Snapshot*> latest_{nullptr};
  std::list<Mapper> mappers_;
};

}  // namespace npukit::store
