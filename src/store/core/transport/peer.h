#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/core/tier.h"
#include "store/core/transport/security.h"

namespace npukit::store {

inline constexpr unsigned kMaxStreams = 64;

struct PeerOptions {
  std::string address;  // It has the form of ServerOptions::address.
  Security security;
  bool ucx = false;  // Values go over UCX if the agent offers it.
  std::uint64_t pool_id = 0;
  unsigned streams = 4;  // One call uses at most this many connections.
  // A call gives up when the agent has been silent for this long. An agent that is busy, with
  // its disk for example, says so, and is not silent.
  std::chrono::milliseconds timeout{800};
  // After this long of nothing but "busy", the unfinished items fail with Timeout.
  std::chrono::milliseconds busy_timeout{30000};
};

// Reads a whole value, or a range of one, into host memory. Only a whole one counts as a read. A
// range that passes the value's end is SizeMismatch. After a failure the pieces may hold anything.
struct Fetch {
  std::string_view key;
  std::span<const Piece> pieces;
  std::optional<ValueOffset> range;  // Without it, the pieces must add up to the value.
};

// It is thread-safe, and calls run side by side. It connects on demand, and again after a failure.
// No call touches the caller's memory after it has returned, raises SIGPIPE, or waits for ever. A
// forked child must neither use nor destroy it.  Calls give one result per item. If the agent
// cannot be reached or refuses us, the items that were not finished fail with an error for which
// is_unreachable() holds.
class Peer {
 public:
  // Fails only for bad options.
  static Result<std::unique_ptr<Peer>> make(const PeerOptions& options);
  // Makes a peer with a new connection. A failure's code says whose it is:
  //   Unreachable       that agent does not answer at the address;
  //   PermissionDenied  the two ends' secrets or TLS files differ;
  //   Incompatible      it speaks another version;
  //   Busy              it has too many connections;
  //   System            this process could not try, so nothing is known of the agent.
  static Result<std::unique_ptr<Peer>> connect(const PeerOptions& options);
  virtual ~Peer() = default;

  virtual std::vector<Status> fetch(std::span<const Fetch> items) = 0;
  // The pieces are in host memory. A key that is there already succeeds, and is not sent.
  virtual std::vector<Status> send(std::span<const PutItem> items) = 0;
  // It counts as a read of each value.
  virtual std::vector<Result<RemotePin>> pin(Keys keys, std::chrono::milliseconds duration) = 0;
  // It returns by the deadline, connecting included.
  virtual Result<std::vector<std::optional<CopyInfo>>> describe(Keys keys, Deadline deadline) = 0;
  // These two are Backend's calls, and return by the deadline. A list has keys or a page, not both.
  virtual Result<Listing> list(Keys keys, std::uint64_t page, Deadline deadline) = 0;
  virtual std::vector<Status> copy_from(std::uint64_t pool_id, Keys keys, Deadline deadline) = 0;
  // Only Action::Retain has a duration.
  virtual std::vector<Status> act(Action action, Keys keys,
                                  std::chrono::milliseconds duration = {}) = 0;
};

}  // namespace npukit::store
