#include "store/agent/http/connection.h"

#include <array>
#include <cerrno>

#include "base/errors.h"

namespace npukit::store::http {
namespace {

constexpr std::chrono::seconds kLingering{1};

// As in TlsSession, 0 means "try again".
Result<std::size_t> progress_of(ssize_t count) {
  if (count > 0) return count;
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return fail(ErrorCode::Closed, "it closed the connection");
}

}  // namespace

Status HttpConnection::wait(short events, Deadline deadline) const {
  return net::wait_for(socket(), tls_ ? tls_->awaited() : events, {kTimeout, deadline});
}

Status HttpConnection::start_tls(const transport::TlsContext& context) {
  NPUKIT_ASSIGN(tls_, transport::TlsSession::start(context, socket(), transport::Role::Agent));
  for (;;) {
    NPUKIT_ASSIGN(const bool done, tls_->shake_hands());
    if (done) return {};
    NPUKIT_TRY(wait(POLLIN, request_deadline_));
  }
}

Result<std::size_t> HttpConnection::read(std::span<char> buffer) {
  for (;;) {
    NPUKIT_ASSIGN(const std::size_t count,
                  tls_ ? tls_->read(buffer.data(), buffer.size())
                       : progress_of(recv(socket(), buffer.data(), buffer.size(), 0)));
    if (count != 0) return count;
    NPUKIT_TRY(wait(POLLIN, request_deadline_));
  }
}

Status HttpConnection::write(std::string_view bytes) {
  while (!bytes.empty()) {
    NPUKIT_ASSIGN(const std::size_t count,
                  tls_ ? tls_->write(bytes.data(), bytes.size())
                       : progress_of(send(socket(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
    if (count == 0) NPUKIT_TRY(wait(POLLOUT, Deadline::max()));
    bytes.remove_prefix(count);
  }
  return {};
}

// Closing a socket with unread bytes resets the connection, which can overtake the reply.
void HttpConnection::finish() {
  tls_.reset();
  shutdown(socket(), SHUT_WR);
  const Deadline end = Clock::now() + kLingering;
  std::array<char, 16384> unread;
  while (Clock::now() < end && wait(POLLIN, end) &&
         progress_of(recv(socket(), unread.data(), unread.size(), 0))) {
  }
}

void HttpConnection::shut_down() const { shutdown(socket(), SHUT_RDWR); }

}  // namespace npukit::store::http
