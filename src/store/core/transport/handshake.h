#pragma once

#include <functional>
#include <optional>
#include <string>

#include "store/core/transport/channel.h"
#include "store/core/transport/security.h"

namespace npukit::store::transport {

struct Credentials {
  std::string secret;
  TlsContext tls;
  std::uint64_t pool_id = 0;
  bool is_user_secret = false;

  // It also checks that UCX can be used, if that is wanted.
  static Result<Credentials> load(const Security& security, std::uint64_t pool_id, bool ucx);
  [[nodiscard]] bool prove_anything() const { return !secret.empty() || tls; }
  [[nodiscard]] bool protect_network() const { return prove_anything() && !is_user_secret; }
};

// Runs the peer's side of the handshake.
Status introduce(Channel& channel, const Credentials& credentials, const Timeouts& timeouts);

// Runs the agent's side of the handshake. It never waits, so a new connection costs no thread.
class Admission {
 public:
  // Returns true once the peer is admitted, and false if more input is needed. `try_admit` is
  // called when the peer has authenticated, and returns false if there are too many.
  Result<bool> advance(Channel& channel, const Credentials& credentials,
                       const std::function<bool()>& try_admit);

 private:
  Status challenge(Channel& channel, const Credentials& credentials, const Frame& frame);
  Status welcome(Channel& channel, const Credentials& credentials, const Frame& frame,
                 const std::function<bool()>& try_admit) const;

  bool is_secured_ = false;
  std::optional<Hello> hello_;
  Token nonce_{};
};

}  // namespace npukit::store::transport
