// Serves a Holder to peers.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "store/core/backend.h"
#include "store/core/transport/security.h"

namespace npukit::store {

struct ServerOptions {
  // HOST:PORT or [IPV6]:PORT, where port 0 picks one; or unix:PATH, made with mode 0600.
  std::string address;
  Security security;
  bool insecure = false;  // Allows an address beyond loopback with neither a secret nor TLS.
  bool ucx = false;       // Also offer UCX. An error if it cannot be loaded.
  // A peer that expects another pool is turned away, since ports are reused.
  std::uint64_t pool_id = 0;
  // A peer is turned away after this long in the handshake, in mid-frame, or not reading.
  std::chrono::milliseconds stall{5000};
  // Connections that have proved themselves, and those yet to. They get no more than 5/8 and 1/8
  // of the process's limit on open files.
  std::size_t max_peers = 16384;
  std::size_t max_handshakes = 1024;
  // Requests served at once, each on a thread. Others wait their turn, except `describe`.
  unsigned max_requests = 256;
};

struct ServerStats {
  std::uint64_t connections = 0;  // Open now.
  std::uint64_t refused = 0;      // Turned away: a wrong secret or version, garbage, a stall.
  std::uint64_t sent_bytes = 0;   // Of values.
  std::uint64_t received_bytes = 0;
  std::uint64_t ucx_bytes = 0;  // Those of both that went over UCX.
};

class Server {
 public:
  // Everything that start() would refuse, short of binding the address.
  static Status check(const ServerOptions& options);
  // The holder must outlive the server.
  static Result<std::unique_ptr<Server>> start(const ServerOptions& options, Backend& backend);
  // Ends every connection, and returns promptly, once calls to the holder have returned. In a
  // forked child, which has none of its sockets, it does nothing.
  virtual ~Server() = default;

  // As bound, with the real port.
  [[nodiscard]] virtual std::string address() const = 0;
  [[nodiscard]] virtual ServerStats stats() const = 0;
};

}  // namespace npukit::store
