// A tier is anything besides the pool's memory that can hold a value.
#pragma once

#include <algorithm>
#include <optional>

#include "store/core/locations.h"

namespace npukit::store {

using Statuses = std::vector<Status>;

// Look-ups run on an engine's scheduler thread, so they give up sooner than transfers do.
enum class TimeoutKind : std::uint8_t { LookUp, Transfer };

enum class Copies : std::uint8_t {
  Nearest,    // A tier may skip the keys that an earlier tier has found.
  Reachable,  // It leaves out the sources that are known to be down.
  All,
};

struct LookUpRequest {
  Keys keys;
  Copies copies;
  TimeoutKind timeout;
  Deadline deadline;  // All tiers share it.
};

// Says where a read starts in a value, and which write that value must have come from.
struct ValueOffset {
  std::uint64_t serial = 0;
  std::uint64_t offset = 0;
};

// Without `from`, the pieces must add up to the whole value. After a failure they hold anything.
struct ReadRequest {
  std::string_view key;
  std::span<const Piece> pieces;
  Memory memory = Memory::Host;
  std::optional<ValueOffset> from;
};

// Keeps a value readable at its source until it is dropped, its time is up, or this process ends.
// Dropping it never blocks.
struct RemotePin {
  std::shared_ptr<const void> pin;
  std::uint64_t size = 0;
  std::uint64_t serial = 0;
};

// An object serves one namespace. Each call takes a batch of valid keys, and gives one result for
// each. A missing key is NotFound. It is thread-safe. A copy that cannot be reached is Unreachable,
// which the cache treats as a miss for a read, and as an error for a removal.
class Tier {
 public:
  virtual ~Tier() = default;

  // Returns false if it can have no value now. It is called after each miss, so it must not wait.
  [[nodiscard]] virtual bool is_active() = 0;
  virtual void locate(const LookUpRequest& request, Locations& found) = 0;
  // These two take a source that locate() gave. A range past the value's end is SizeMismatch.
  virtual Statuses read(Source& source, std::span<const ReadRequest> reads) = 0;
  virtual std::vector<Result<RemotePin>> pin(Source& source, Keys keys,
                                             std::chrono::milliseconds duration) = 0;

  // A put that no tier takes goes to the pool.
  [[nodiscard]] virtual bool takes(const Placement& /*placement*/) { return false; }
  virtual Statuses write(std::span<const PutItem> /*items*/, const Placement& /*placement*/) {
    return {};
  }

  // These are called on an inactive tier too, and after the pool has done its part. An empty list
  // of results means that the tier has none of the keys.
  virtual Statuses move(Keys keys, TierKind to) = 0;
  virtual Statuses retain(Keys /*keys*/, std::chrono::milliseconds /*duration*/) { return {}; }
  virtual Statuses remove(Removals removals, RemovalScope scope) = 0;
  // Drops the copies that it can reach now. Others may come back.
  virtual void discard(Keys /*keys*/) {}
  // Improves on the reasons why these keys are misses, if it knows better.
  virtual void explain(Keys /*keys*/, std::span<KeyState> /*states*/) {}
};

// Merges two sources' results for one key. A failure wins over a success, that over Unsupported,
// and that over a miss. Of two misses, the one with an explanation wins.
inline void merge_status(Status& result, Status another) {
  const auto weight = [](const Status& status) {
    if (status) return 3;
    if (is_miss(status)) return status.error().message == no_such_key().value().message ? 0 : 1;
    return status.error().code == ErrorCode::Unsupported ? 2 : 4;
  };
  if (weight(another) > weight(result)) result = std::move(another);
}

// Merges what two sources know of one key. A removal reaches every host, so an eviction that some
// host remembers came after it. A source that cannot be asked has no value that is known to be
// dead.
inline void merge_state(KeyState& state, KeyState another) {
  using enum KeyState;
  if (another == Unreachable && (state == Removed || state == Expired)) return;
  constexpr std::array kOrder = {Stored, Unreachable, Evicted, Expired, Removed, Unknown};
  if (std::ranges::find(kOrder, another) < std::ranges::find(kOrder, state)) state = another;
}

// Reads an answer to Action::Explain.
inline KeyState state_of(const Status& answer) {
  if (answer) return KeyState::Stored;
  for (const KeyState state :
       {KeyState::Evicted, KeyState::Expired, KeyState::Removed, KeyState::Unknown}) {
    if (answer.error().message == to_string(state)) return state;
  }
  return KeyState::Unreachable;
}

}  // namespace npukit::store
