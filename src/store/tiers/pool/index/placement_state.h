#pragma once

#include <array>
#include <atomic>

#include "store/core/full_key.h"
#include "store/tiers/pool/index/layout.h"

namespace npukit::store {

// This part of the control block says which values should move to or from this host. Nothing in it
// needs a lock or a repair, since a lost count or a torn key only costs a copy.
struct PlacementState {
  using Word = std::atomic<std::uint64_t>;
  struct HotKey {
    Word size;  // It is 0 while the slot is free.
    std::array<Word, (kMaxFullKeyBytes + 7) / 8> words;
  };

  std::atomic<ClientId> drainer;  // The host is draining for as long as this client lives.
  std::atomic<std::uint32_t> is_warming_up;
  Word drained_ns;  // The last drain under this agent ended then.

  // A key is hot after this many reads from other hosts, or with 0 never.
  std::atomic<std::uint32_t> hot_reads;
  std::atomic<std::uint32_t> hot_keys_added;  // This futex wakes the agent.
  alignas(kFalseSharingBytes) std::array<std::array<Word, 4>, 8192> remote_reads;
  std::array<HotKey, 1024> hot_keys;
};

}  // namespace npukit::store
