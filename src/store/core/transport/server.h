#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "store/core/backend.h"
#include "store/core/transport/security.h"

namespace npukit::store {

struct ServerOptions {
  // It is HOST:PORT or [IPV6]:PORT, where port 0 picks one, or unix:PATH, made with mode 0600.
  std::string address;
  Security security;
  bool insecure = false;  // It allows an address beyond loopback with no secret and no TLS.
  bool ucx = false;       // It also offers UCX, and fails if that cannot be loaded.
  // A peer that expects another pool is refused, since ports are reused.
  std::uint64_t pool_id = 0;
  // A peer is refused after this long in the handshake, in mid-frame, or not reading.
  std::chrono::milliseconds stall{5000};
  // These limit the connections after and in the handshake. They get no more than 5/8 and 1/8 of
  // the process's limit on open files.
  std::size_t max_peers = 16384;
  std::size_t max_handshakes = 1024;
  // This many requests are served at once, each on a thread. Others queue, except `describe`.
  unsigned max_requests = 256;
};

struct ServerStats {
  std::uint64_t connections = 0;
  std::uint64_t refused = 0;     // The causes are a wrong secret or version, garbage, or a stall.
  std::uint64_t sent_bytes = 0;  // It counts only values.
  std::uint64_t received_bytes = 0;
  std::uint64_t ucx_bytes = 0;  // This much of both went over UCX.
};

class Server {
 public:
  // Makes all of start()'s checks, short of binding the address.
  static Status check(const ServerOptions& options);
  // The backend must outlive the server.
  static Result<std::unique_ptr<Server>> start(const ServerOptions& options, Backend& backend);
  // Ends every connection, and returns promptly, once calls to the backend have returned. In a
  // forked child, which has none of its sockets, it does nothing.
  virtual ~Server() = default;

  // It has the real port.
  [[nodiscard]] virtual std::string address() const = 0;
  [[nodiscard]] virtual ServerStats stats() const = 0;
};

}  // namespace npukit::store
