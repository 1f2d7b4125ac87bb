#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "store/core/transport/channel.h"

namespace npukit::store::transport {

// A link is a peer's end of a connection. One call has it between begin_use() and end_use().
class Link {
 public:
  Link(ParentDescriptor socket, std::chrono::milliseconds busy_timeout)
      : channel_(std::move(socket)), busy_timeout_(busy_timeout) {}

  void begin_use();
  // Returns false if it cannot be used again.
  bool end_use(bool succeeded);
  // The agent has answered since begin_use(), so the connection was not stale.
  [[nodiscard]] bool has_heard() const { return has_heard_; }
  [[nodiscard]] Channel& channel() { return channel_; }

  // The first time, sets UCX up if both ends can.
  Status prefer_ucx(const Timeouts& timeouts);
  Result<WireReply> ask(const WireRequest& request, const Timeouts& timeouts);
  Result<Listing> list(const WireRequest& request, const Timeouts& timeouts);
  Result<WireReply> read_reply(std::size_t answers, const Timeouts& timeouts);
  // Reads the values that follow `reply`.
  Status read_values(const WireReply& reply, Scatter& into, const Timeouts& timeouts);
  Status write_values(Scatter& from, const Timeouts& timeouts);

  // Any thread may call it at any time. It never waits for the network.
  void release(std::uint64_t pin);

 private:
  Result<Frame> read_past_busy(const Timeouts& timeouts);
  Result<UcxOffer> exchange(const UcxOffer& offer, const Timeouts& timeouts);
  void send_releases();

  Channel channel_;
  const std::chrono::milliseconds busy_timeout_;
  const std::uint32_t fork_count_ = fork_count();
  bool has_heard_ = false;
  bool has_tried_ucx_ = false;

  std::mutex mutex_;  // It guards all below, and the channel while no call has it.
  bool is_in_use_ = false;
  bool is_broken_ = false;
  std::vector<std::uint64_t> releases_;
};

}  // namespace npukit::store::transport
