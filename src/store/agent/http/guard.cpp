#include "store/agent/http/guard.h"

#include <strings.h>

#include "base/errors.h"
#include "base/text.h"
#include "store/core/net/address.h"
#include "store/core/net/peer_user.h"
#include "store/core/transport/secret.h"
#include "store/core/transport/user_secret.h"

namespace npukit::store::http {
namespace {

// The time taken does not tell how much of a guess was right.
bool has_token(std::string_view authorization, std::string_view token) {
  constexpr std::string_view kScheme = "Bearer ";
  if (authorization.size() < kScheme.size() ||
      strncasecmp(&authorization[0], &kScheme[0], kScheme.size()) != 0) {
    return false;
  }
  const std::string_view given = trim(authorization.substr(kScheme.size()));
  std::size_t difference = given.size() ^ token.size();
  for (std::size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ token[i % token.size()]);
  }
  return difference == 0;
}

bool comes_from_loopback(const Request& request) {
  const auto client = net::SocketAddress::remote_end_of(request.socket);
  return client && client->is_loopback();
}

}  // namespace

Result<Guard> Guard::make(const HttpOptions& options) {
  if (!options.secret.empty()) {
    NPUKIT_ASSIGN(std::string token, derive_http_token(options.secret));
    return Guard(Rule::Token, std::move(token), options.keys_on_loopback_only);
  }
  // With TLS, a client has shown its certificate before any request.
  if (options.insecure || !options.tls.certificate.empty()) {
    return Guard(Rule::Anyone, "", options.keys_on_loopback_only);
  }
  NPUKIT_ASSIGN(std::string token, user_secret().and_then(derive_http_token));
  return Guard(Rule::OwnUserOrToken, std::move(token), true);
}

Status Guard::admit(const Request& request) const {
  constexpr std::string_view kHowToSend =
      "send 'Authorization: Bearer TOKEN', with the token that `npukit token` prints";
  if (loopback_only_ && !comes_from_loopback(request)) {
    return fail(ErrorCode::PermissionDenied, "This route is served on loopback only{}",
                rule_ == Rule::OwnUserOrToken ? ", since the server has no secret" : "");
  }
  if (rule_ == Rule::Anyone || has_token(request.authorization, token_)) return {};
  if (rule_ == Rule::Token) {
    return fail(ErrorCode::PermissionDenied, "This route needs a token: {} for the server's secret",
                kHowToSend);
  }
  const Status is_own = net::check_peer_is_own_user(request.socket);
  if (is_own) return {};
  return fail(
      ErrorCode::PermissionDenied,
      "This route is for the server's user, and the client is refused ({}): {} for that user",
      is_own.error().message, kHowToSend);
}

}  // namespace npukit::store::http
