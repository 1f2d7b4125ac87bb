#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "store/core/transport/net.h"
#include "store/core/transport/scatter.h"
#include "store/core/transport/tls.h"
#include "store/core/transport/ucx.h"
#include "store/core/transport/wire.h"

namespace npukit::store::transport {

// It is for one thread at a time, except shut_down(). An error leaves it useless: Closed if the
// other end has gone, Unreachable if it was silent, and others if it broke the protocol.
class Channel {
 public:
  explicit Channel(ParentDescriptor socket) : socket_(std::move(socket)) {}

  // These never wait. After false, nothing or 0, the socket must become ready for awaited().
  Result<bool> try_secure(const TlsContext& context, Role role);
  Result<std::optional<Frame>> try_read_frame(std::size_t limit);
  Result<std::size_t> try_read(Scatter& into);

  Status wait(const Timeouts& timeouts) const;
  Result<Frame> read_frame(std::size_t limit, const Timeouts& timeouts);
  Status read(Scatter& into, const Timeouts& timeouts);
  Status write(Scatter& from, const Timeouts& timeouts);
  Status write(std::string_view frame, const Timeouts& timeouts = {});

  // Values go over the lane, once both ends have one.
  void set_lane(std::unique_ptr<UcxLane> lane) { lane_ = std::move(lane); }
  [[nodiscard]] UcxLane* lane() const { return lane_.get(); }

  void await_input() { awaited_ = POLLIN; }
  // Wakes whoever waits on it, at both ends.
  void shut_down() const { shutdown(socket(), SHUT_RDWR); }

  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] short awaited() const { return awaited_; }
  [[nodiscard]] const TlsSession* tls() const { return tls_.get(); }
  // There is input that the socket will not announce.
  [[nodiscard]] bool has_buffered() const {
    return !unread_.empty() || (tls_ && tls_->has_buffered());
  }
  [[nodiscard]] bool is_mid_frame() const { return filled_ != 0 || frame_.has_value(); }

 private:
  Result<std::size_t> read_some(std::span<iovec> into);
  Result<std::size_t> receive(std::span<iovec> into);
  Result<std::size_t> transmit(std::span<iovec> from);
  Result<std::size_t> outcome_of(ssize_t count, short events);
  Result<bool> fill(std::span<char> target);

  ParentDescriptor socket_;
  std::unique_ptr<TlsSession> tls_;
  std::unique_ptr<UcxLane> lane_;
  short awaited_ = POLLIN;

  // One system call brings a small frame's header and body.
  std::array<char, 512> ahead_{};
  std::span<const char> unread_;

  std::array<char, kHeaderBytes> header_{};
  std::optional<Frame> frame_;  // It is set once its header has arrived.
  std::size_t filled_ = 0;
};

}  // namespace npukit::store::transport
