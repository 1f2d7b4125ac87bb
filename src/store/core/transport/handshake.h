// How the two ends of a new connection prove themselves to each other.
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

// The peer's side.
Status introduce(Channel& channel, const Credentials& credentials, const Timeouts& timeouts);

// The agent's side. It never waits, so a stranger costs no thread.
class Admission {
 public:
  // True once the peer is in, and false if more input is needed. `take_seat` is asked when the
  // peer has proved itself, and says whether there is room.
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
