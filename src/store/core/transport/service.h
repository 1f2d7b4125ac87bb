#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "store/core/transport/channel.h"
#include "store/core/transport/pinned_values.h"
#include "store/core/transport/splicer.h"

namespace npukit::store::transport {

// A peer that waits for the backend hears this often that the agent is busy.
inline constexpr std::chrono::milliseconds kHeartbeat{50};
inline constexpr std::size_t kMaxPinsPerConnection = 65536;
// Each has a UCX worker, with buffers and descriptors. Other connections carry their own values.
inline constexpr unsigned kMaxUcxLanes = 256;

struct ServerState {
  Backend& backend;
  Timeouts timeouts;
  bool offers_ucx = false;
  Splicers splicers;
  PinnedValues pinned;
  std::atomic<unsigned> ucx_lanes{0};
  std::atomic<std::uint64_t> ucx_bytes{0};
  std::atomic<std::uint64_t> sent_bytes{0};
  std::atomic<std::uint64_t> received_bytes{0};
};

class Service {
 public:
  Service(Channel& channel, ServerState& state) : channel_(channel), shared_(state) {}
  ~Service() { close_lane(); }

  static bool may_block(Kind kind) { return kind != Kind::Describe && kind != Kind::Release; }

  // An error ends the connection.
  Status serve(const Frame& frame);
  // Until the next reply, the channel belongs to tick(), which says Busy on it.
  void begin_heartbeats();

  // Any thread may call these, also during serve().
  [[nodiscard]] bool is_due(Deadline now) const {
    return now >= next_heartbeat_.load() || now >= next_expiry_.load();
  }
  void tick(Deadline now);

 private:
  struct TimedPin {
    std::shared_ptr<const void> pin;
    Deadline expiry;
  };

  Status describe(const WireRequest& request);
  Status fetch(const WireRequest& request);
  Status lend(Scatter& values);
  Status accept(const WireRequest& request);
  Status receive(Scatter& values);
  Status pin(const WireRequest& request);
  Status release(const WireRequest& request);
  Status list(const WireRequest& request);
  Status act(const WireRequest& request);
  Status answer_ucx(const UcxOffer& offer);
  Result<std::string> open_lane(const UcxOffer& offer);
  void close_lane();
  void end_heartbeats();
  Status reply(const WireReply& reply);

  Channel& channel_;
  ServerState& shared_;

  std::mutex mutex_;  // It guards all below.
  std::atomic<Deadline> next_heartbeat_{Deadline::max()};
  std::atomic<Deadline> next_expiry_{Deadline::max()};
  std::map<std::uint64_t, TimedPin> pins_;
};

}  // namespace npukit::store::transport
