// A backend is what an agent serves to peers and to its own pool's clients. One backend is the
// pool's memory, the disk backend wraps that, and the transport serves whichever it is given.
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

// Inside the store, Tier names the interface in tier.h.
using TierKind = npukit::Tier;
using Keys = std::span<const std::string_view>;

// This is what a host has under a key.
struct CopyInfo {
  std::uint64_t size = 0;
  std::uint64_t serial = 0;  // It is 0 on disk.
  TierKind tier = TierKind::Memory;

  bool operator==(const CopyInfo&) const = default;
};

// The value stays in place for as long as `pin` lives.
struct Held {
  std::shared_ptr<const void> pin;
  std::vector<ConstPiece> pieces;
  std::uint64_t size = 0;
  std::uint64_t serial = 0;  // One key with one serial always has the same bytes.
};

// Reserves space for a value that is being received. Dropping it frees the space.
struct Incoming {
  std::shared_ptr<void> reservation;
  std::vector<Piece> pieces;
};

enum class Purpose {
  Read,
  Internal,  // It counts neither as a hit nor as a use.
};

enum class Action : std::uint8_t {
  Remove,    // It removes from memory and disk.
  Prefetch,  // It moves from disk into memory.
  Evict,     // It moves from memory to disk.
  // These take no keys, and give one status.
  Ping,
  Clear,       // It removes every key.
  Refresh,     // It catches up with the directory before answering.
  ClearLocal,  // It clears, but leaves the cluster's other hosts alone.
};

constexpr bool takes_keys(Action action) {
  return action == Action::Remove || action == Action::Prefetch || action == Action::Evict;
}
constexpr Action action_for(TierKind destination) {
  return destination == TierKind::Memory ? Action::Prefetch : Action::Evict;
}

// It is thread-safe. Calls give one result per key, in order, and may block on the disk or on the
// pool's writer lock. A missing key is nothing, or NotFound.
class Backend {
 public:
  virtual ~Backend() = default;

  // It never blocks.
  virtual std::vector<std::optional<CopyInfo>> describe(Keys keys) = 0;
  virtual std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) = 0;
  // Gives AlreadyExists for a key that is in memory.
  virtual std::vector<Result<Incoming>> reserve(Keys keys,
                                                std::span<const std::uint64_t> sizes) = 0;
  // Publishes values whose pieces have been filled, the head of a prefix first.
  virtual std::vector<Status> commit(std::span<const Incoming> values) = 0;
  virtual std::vector<Status> act(Action action, Keys keys) = 0;
  // Returns the bytes of memory, which can grow.
  [[nodiscard]] virtual std::uint64_t capacity() const = 0;
};

}  // namespace npukit::store
