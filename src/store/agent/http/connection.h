// Wraps one client's socket, with or without TLS. Every call has a timeout.
#pragma once

#include <span>
#include <string_view>

#include "store/core/net/socket.h"
#include "store/core/transport/tls.h"

namespace npukit::store::http {

// A whole request must arrive, and the client must take more of the reply, within this time.
inline constexpr std::chrono::seconds kTimeout{10};

class HttpConnection {
 public:
  explicit HttpConnection(ParentDescriptor socket) : socket_(std::move(socket)) {}

  Status start_tls(const transport::TlsContext& context);
  // Reads at least one byte, or fails.
  Result<std::size_t> read(std::span<char> buffer);
  Status write(std::string_view bytes);
  // Ends the connection so that the client gets the reply, even if its request was left unread.
  void finish();

  // Fails the calls above at once. It alone may be called from another thread.
  void shut_down() const;
  [[nodiscard]] int socket() const { return socket_.get(); }

 private:
  [[nodiscard]] Status wait(short events, Deadline deadline) const;

  ParentDescriptor socket_;
  std::unique_ptr<transport::TlsSession> tls_;
  const Deadline request_deadline_ = Clock::now() + kTimeout;
};

}  // namespace npukit::store::http
