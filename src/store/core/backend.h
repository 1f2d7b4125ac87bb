// What an agent offers to peers and to its own pool's clients. The pool's memory is a Holder, the
// disk tier is one that wraps it, and the transport serves whichever it is given.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "npukit/cluster.h"
#include "npukit/store.h"
#include "store/core/clock.h"

namespace npukit::store {

// Inside the store, Tier names the seam in tier.h.
using TierKind = npukit::Tier;
using Keys = std::span<const std::string_view>;

// What a host has under a key.
struct CopyInfo {
  std::uint64_t size = 0;
  std::uint64_t serial = 0;  // 0 on disk.
  TierKind tier = TierKind::Memory;

  bool operator==(const CopyInfo&) const = default;
};

// A value that stays in place for as long as `pin` lives.
struct Held {
  std::shared_ptr<const void> pin;
  std::vector<ConstPiece> pieces;
  std::uint64_t size = 0;
  std::uint64_t serial = 0;  // The write id: one key with one serial always has the same bytes.
};

// Room for a value that is on its way. Dropping it gives the room back.
struct Incoming {
  std::shared_ptr<void> reservation;
  std::vector<Piece> pieces;
};

enum class Purpose {
  Read,
  Internal,  // It counts neither as a hit nor as a use.
};

enum class Action : std::uint8_t {
  Remove,    // From memory and disk.
  Prefetch,  // From disk into memory.
  Evict,     // From memory to disk.
  // These take no keys, and give one status.
  Ping,
  Clear,       // Remove every key.
  Refresh,     // Catch up with the directory before answering.
  ClearLocal,  // Clear, but leave the cluster's other hosts alone.
};

constexpr bool takes_keys(Action action) {
  return action == Action::Remove || action == Action::Prefetch || action == Action::Evict;
}
constexpr Action action_for(TierKind destination) {
  return destination == TierKind::Memory ? Action::Prefetch : Action::Evict;
}

// Thread-safe. Calls give one result per key, in order, and may block on the disk or on the pool's
// writer lock. A missing key is nothing, or NotFound.
class Backend {
 public:
  virtual ~Backend() = default;

  // It never blocks.
  virtual std::vector<std::optional<CopyInfo>> describe(Keys keys) = 0;
  virtual std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) = 0;
  // AlreadyExists for a key that is in memory.
  virtual std::vector<Result<Incoming>> reserve(Keys keys,
                                                std::span<const std::uint64_t> sizes) = 0;
  // Publishes values whose pieces have been filled, the head of a prefix first.
  virtual std::vector<Status> commit(std::span<const Incoming> values) = 0;
  virtual std::vector<Status> act(Action action, Keys keys) = 0;
  // Bytes of memory. It can grow.
  [[nodiscard]] virtual std::uint64_t capacity() const = 0;
};

}  // namespace npukit::store
