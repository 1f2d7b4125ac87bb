#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit::store::net {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  static SocketAddress local_end_of(int socket);
  // Returns nothing once the connection has been reset.
  static std::optional<SocketAddress> remote_end_of(int socket);

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] bool is_unix() const { return storage.ss_family == AF_UNIX; }
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] std::string host() const;  // For a Unix socket, it is the path.
  [[nodiscard]] std::string text() const;
};

// Its text form is HOST:PORT, [IPV6]:PORT or unix:PATH.
struct Endpoint {
  std::string host;
  std::string port;
  std::vector<SocketAddress> addresses;  // It is empty while the host is only a name.

  static Endpoint of(std::string host, std::string port);
  static Result<Endpoint> parse(const std::string& address);
  // It may wait for a name server.
  [[nodiscard]] Result<std::vector<SocketAddress>> resolve() const;
};

// Returns HOST:PORT, with an IPv6 address in brackets.
std::string join_address(std::string_view host, std::string_view port);

// Tells whether only this host can connect there. It asks no name server, so of names it knows only
// "localhost".
bool is_loopback(const std::string& address);

}  // namespace npukit::store::net
