#pragma once

#include <memory>
#include <span>

#include "npukit/cluster.h"
#include "store/core/transport/wire.h"

struct ssl_st;
struct ssl_ctx_st;

namespace npukit::store::transport {

// It is null when TLS is off.
using TlsContext = std::shared_ptr<ssl_ctx_st>;

Result<TlsContext> load_tls(const TlsFiles& files);
// This is for a server that is not an agent. Every file is optional, and without an authority the
// system's are trusted. The caller must check the server's name.
Result<TlsContext> load_client_tls(const TlsFiles& files);

// Returns OpenSSL's reason for this thread's last failure, which it then forgets.
std::string last_tls_error();

enum class Role { Peer, Agent };

// It is for one thread at a time. A call that gives false or 0 is to be repeated, with the same
// bytes, once the socket is ready for awaited().
class TlsSession {
 public:
  static Result<std::unique_ptr<TlsSession>> start(const TlsContext& context, int socket,
                                                   Role role);

  // Tells a server with several certificates which is wanted. It comes before the handshake.
  void ask_for(const std::string& host_name);
  Result<bool> shake_hands();
  // Tells whether the other end's certificate is for this name or numeric address.
  [[nodiscard]] bool is_certified_as(const std::string& host) const;
  Result<std::size_t> read(void* data, std::size_t size);
  Result<std::size_t> write(const void* data, std::size_t size);

  [[nodiscard]] short awaited() const { return awaited_; }
  [[nodiscard]] bool has_buffered() const;
  // It is the same at both ends of this session, and differs in any other.
  [[nodiscard]] Result<Token> binding() const;

 private:
  Result<std::size_t> outcome_of(int result);

  int socket_ = -1;
  short awaited_ = 0;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_{nullptr, nullptr};
};

}  // namespace npukit::store::transport
