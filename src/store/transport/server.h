// Serves a Holder to peers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "store/tier/holder.h"
#include "store/transport/security.h"

namespace npukit::store {

struct ServerOptions {
  // HOST:PORT or [IPV6]:PORT, where port 0 picks one; or unix:PATH, made with mode 0600.
  std::string address;
  Security security;
  bool insecure = false;  // Allows an address beyond loopback with neither a secret nor TLS.
  bool ucx = false;       // Also offer UCX. An error if it cannot be loaded.
  // A peer that expects another pool is turned away, since ports are reused.
  std::uint64_t pool_id = 0;
};

struct ServerStats {
  std::uint64_t connections = 0;  // Open now.
  std::uint64_t refused = 0;      // Turned away: a wrong secret or version, garbage, a stall.
  std::uint64_t sent_bytes = 0;   // Of values.
  std::uint64_t received_bytes = 0;
};

class Server {
 public:
  // Everything that start() would refuse, short of binding the address.
  static Status check(const ServerOptions& options);
  // The holder must outlive the server.
  static Result<std::unique_ptr<Server>> start(const ServerOptions& options, Holder& holder);
  // Ends every connection, and returns promptly.
  virtual ~Server() = default;

  // As bound, with the real port.
  [[nodiscard]] virtual std::string address() const = 0;
  [[nodiscard]] virtual ServerStats stats() const = 0;
};

}  // namespace npukit::store
