// A backend is what an agent serves to peers and to its own pool's clients. One backend is the
// pool's memory, the disk backend wraps that, and the transport serves whichever it is given.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "npukit/cluster.h"
#include "npukit/store.h"
#include "store/core/listing.h"
#include "store/core/removal.h"

namespace npukit::store {

// Inside the store, Tier names the interface in tier.h.
using TierKind = npukit::Tier;

// This is what a host has under a key.
struct CopyInfo {
  std::uint64_t size = 0;
  std::uint64_t serial = 0;  // It is 0 on disk.
  TierKind tier = TierKind::Memory;
  WallTime put_at = 0;  // It is not sent on the wire.

  bool operator==(const CopyInfo&) const = default;
};

// The value stays in place for as long as `pin` lives.
struct Held {
  std::shared_ptr<const void> pin;
  std::vector<ConstPiece> pieces;
  std::uint64_t size = 0;
  std::uint64_t serial = 0;  // One key with one serial always has the same bytes.
  WallTime put_at = 0;
  // It may be set for Purpose::Stage. What was read is right only if this is false afterwards,
  // while `pin` still lives.
  std::function<bool()> is_revoked;
};

// Reserves space for a value that is being received. Dropping it frees the space.
struct Incoming {
  std::shared_ptr<void> reservation;
  std::vector<Piece> pieces;
  WallTime put_at = 0;  // It is set only for a value from the disk, and for a copy.
};

enum class Purpose {
  Read,
  Internal,  // It counts neither as a hit nor as a use.
  Stage,     // It is as Internal, but a put that needs the space may revoke the pin.
};

// The wire has these numbers.
enum class Action : std::uint8_t {
  // In place of keys, these two take the bytes of removals.
  Remove,
  RemoveEverywhere,
  Prefetch,  // It moves from disk into memory.
  Evict,     // It moves from memory to disk.
  Discard,   // It drops this host's copies, and promises nothing about other hosts'.
  Retain,
  Explain,    // A miss's message is its KeyState.
  Introduce,  // Its keys are names of namespaces, which the host may know only by their ids.
  CallBack,   // Its key is a host's incarnation. It is NotFound if that host cannot be reached.
  // These take no keys, and give one status.
  Ping,
  Refresh,          // It catches up with the directory before answering.
  ShareSettings,    // It takes changed settings to the disk and the other hosts.
  HoldOffRemovals,  // It succeeds if the host has no directory, and so can finish no removal.
};

constexpr bool takes_keys(Action action) { return action < Action::Ping; }
constexpr Action action_for(TierKind destination) {
  return destination == TierKind::Memory ? Action::Prefetch : Action::Evict;
}

// It is thread-safe. Keys are full keys. Calls give one result per key, in order, and may block on
// the disk or on the pool's writer lock. A missing key is nothing, or NotFound.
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
  // The removal of a key is NotFound if it took nothing.
  virtual std::vector<Status> remove(Removals removals, RemovalScope scope) = 0;
  virtual std::vector<Status> retain(Keys keys, std::chrono::milliseconds /*duration*/) {
    return {keys.size(), fail(ErrorCode::Unsupported, "the host cannot retain values")};
  }
  // Lists that page of the values in memory, the most valuable first. Pages count from 1. With 0,
  // it lists those of the keys that are there.
  virtual Listing list(Keys /*keys*/, std::uint64_t /*page*/) { return {}; }
  // Copies values from the host with that pool. A key succeeds if this host has it afterwards.
  virtual std::vector<Status> copy_from(std::uint64_t /*pool_id*/, Keys keys) {
    return {keys.size(), fail(ErrorCode::Unsupported, "the host cannot copy values")};
  }
  // It does the other actions.
  virtual std::vector<Status> act(Action action, Keys keys) = 0;
  // Returns the bytes of memory, which can grow.
  [[nodiscard]] virtual std::uint64_t capacity() const = 0;
};

}  // namespace npukit::store
