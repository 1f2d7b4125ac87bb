#include "store/core/transport/channel.h"

#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/errors.h"

namespace npukit::store::transport {

Result<bool> Channel::try_secure(const TlsContext& context, Role role) {
  if (!tls_) {
    NPUKIT_ASSIGN(tls_, TlsSession::start(context, socket(), role));
  }
  auto done = tls_->shake_hands();
  awaited_ = tls_->awaited();
  return done;
}

Result<std::size_t> Channel::outcome_of(ssize_t count, short events) {
  if (count > 0) return count;
  if (count == 0) return fail(ErrorCode::Closed, "it closed the connection");
  if (errno != EAGAIN && errno != EINTR) {
    return fail(errno == EFAULT ? ErrorCode::InvalidArgument : ErrorCode::Closed,
                "the connection broke: {}", std::generic_category().message(errno));
  }
  awaited_ = events;
  return 0;
}

Result<std::size_t> Channel::receive(std::span<iovec> into) {
  if (tls_) {
    auto count = tls_->read(into[0].iov_base, into[0].iov_len);
    awaited_ = tls_->awaited();
    return count;
  }
  msghdr message{.msg_iov = into.data(), .msg_iovlen = into.size()};
  return outcome_of(recvmsg(socket(), &message, 0), POLLIN);
}

Result<std::size_t> Channel::transmit(std::span<iovec> from) {
  if (tls_) {
    auto count = tls_->write(from[0].iov_base, from[0].iov_len);
    awaited_ = tls_->awaited();
    return count;
  }
  const msghdr message{.msg_iov = from.data(), .msg_iovlen = from.size()};
  return outcome_of(sendmsg(socket(), &message, MSG_NOSIGNAL), POLLOUT);
}

Result<std::size_t> Channel::read_some(std::span<iovec> into) {
  if (unread_.empty()) {
    if (into.size() > 1 || into[0].iov_len >= ahead_.size()) return receive(into);
    iovec ahead{ahead_.data(), ahead_.size()};
    NPUKIT_ASSIGN(const std::size_t count, receive({&ahead, 1}));
    unread_ = {ahead_.data(), count};
  }
  const std::size_t count = std::min(unread_.size(), into[0].iov_len);
  std::memcpy(into[0].iov_base, unread_.data(), count);
  unread_ = unread_.subspan(count);
  return count;
}

Result<bool> Channel::fill(std::span<char> target) {
  while (filled_ < target.size()) {
    iovec rest{target.data() + filled_, target.size() - filled_};
    NPUKIT_ASSIGN(const std::size_t count, read_some({&rest, 1}));
    if (count == 0) return false;
    filled_ += count;
  }
  filled_ = 0;
  return true;
}

Result<std::optional<Frame>> Channel::try_read_frame(std::size_t limit) {
  if (!frame_) {
    NPUKIT_ASSIGN(const bool has_header, fill(header_));
    if (!has_header) return std::nullopt;
    NPUKIT_ASSIGN(const Header header, decode_header(header_, limit));
    frame_ = Frame{header.kind, std::string(header.body_bytes, '\0')};
  }
  NPUKIT_ASSIGN(const bool has_body, fill(frame_->body));
  if (!has_body) return std::nullopt;
  return std::exchange(frame_, std::nullopt);
}

Status Channel::wait(const Timeouts& timeouts) const {
  return lane_ ? lane_->wait_for_control(awaited_, timeouts)
               : wait_for(socket(), awaited_, timeouts);
}

Result<Frame> Channel::read_frame(std::size_t limit, const Timeouts& timeouts) {
  for (;;) {
    NPUKIT_ASSIGN(std::optional<Frame> frame, try_read_frame(limit));
    if (frame) return std::move(*frame);
    NPUKIT_TRY(wait(timeouts));
    if (Clock::now() > timeouts.deadline) {
      return net::no_answer();
    }
  }
}

Result<std::size_t> Channel::try_read(Scatter& into) {
  auto count = read_some(into.front());
  if (count) into.advance(*count);
  return count;
}

Status Channel::read(Scatter& into, const Timeouts& timeouts) {
  while (!into.empty()) {
    NPUKIT_ASSIGN(const std::size_t count, try_read(into));
    if (count == 0) NPUKIT_TRY(wait(timeouts));
  }
  return {};
}

Status Channel::write(Scatter& from, const Timeouts& timeouts) {
  while (!from.empty()) {
    NPUKIT_ASSIGN(const std::size_t count, transmit(from.front()));
    from.advance(count);
    if (count == 0) NPUKIT_TRY(wait(timeouts));
  }
  return {};
}

Status Channel::write(std::string_view frame, const Timeouts& timeouts) {
  Scatter from;
  from.add(frame.data(), frame.size());
  return write(from, timeouts);
}

}  // namespace npukit::store::transport
