#include "store/core/transport/handshake.h"

#include <openssl/crypto.h>
#include <sys/random.h>

#include <cerrno>

#include "base/errors.h"
#include "store/core/net/peer_user.h"
#include "store/core/transport/hmac.h"

namespace npukit::store::transport {
namespace {

Result<Token> make_nonce() {
  Token nonce{};
  while (getrandom(nonce.data(), nonce.size(), 0) != static_cast<ssize_t>(nonce.size())) {
    if (errno != EINTR) return fail_errno(errno, "get random bytes");
  }
  return nonce;
}

// Returns zeros if there is no secret. The role keeps one end's proof from serving as the other's.
Result<Token> prove(Role role, const Channel& channel, const std::string& secret,
                    const Hello& hello, const Token& challenge, std::uint64_t pool_id) {
  if (secret.empty()) return Token{};
  Token binding{};
  if (channel.tls() != nullptr) {
    NPUKIT_ASSIGN(binding, channel.tls()->binding());
  }
  const std::string transcript = (role == Role::Peer ? "npukit peer" : "npukit agent") +
                                 encode_hello(hello) + encode_token(Kind::Challenge, challenge) +
                                 encode_proof({pool_id, binding});
  return hmac_sha256(secret, transcript);
}

bool same(const Token& first, const Token& second) {
  return CRYPTO_memcmp(first.data(), second.data(), first.size()) == 0;
}

Failure out_of_turn() { return fail(ErrorCode::Corrupt, "it skipped a step of the handshake"); }

ErrorCode code_of_refusal(std::string_view body) {
  switch (body.empty() ? Refusal::WrongSecret : static_cast<Refusal>(body.front())) {
    case Refusal::Version:
      return ErrorCode::Incompatible;
    case Refusal::OtherPool:
      return ErrorCode::Unreachable;
    case Refusal::Full:
      return ErrorCode::Busy;
    default:
      return ErrorCode::PermissionDenied;
  }
}

Result<Token> exchange(Channel& channel, std::string_view frame, Kind expected,
                       const Timeouts& timeouts) {
  // A write fails if the agent has hung up, and then the reason is waiting to be read.
  const Status written = channel.write(frame, timeouts);
  if (!written && written.error().code != ErrorCode::Closed) return Failure(written.error());
  NPUKIT_ASSIGN(const Frame answer, channel.read_frame(kMaxHandshakeBytes, timeouts));
  if (answer.kind == Kind::Refusal) {
    return Failure(Error{code_of_refusal(answer.body), explain_refusal(answer.body)});
  }
  if (answer.kind != expected) return out_of_turn();
  return decode_token(answer.body);
}

Failure refuse(Channel& channel, Refusal refusal, std::string why) {
  std::ignore = channel.write(encode_refusal(refusal));
  return Failure(Error{ErrorCode::PermissionDenied, std::move(why)});
}

}  // namespace

Result<Credentials> Credentials::load(const Security& security, std::uint64_t pool_id, bool ucx) {
  if (ucx && !security.tls.certificate.empty()) {
    return fail(ErrorCode::InvalidArgument, "UCX sends values in clear, so it cannot go with TLS");
  }
  if (ucx) NPUKIT_TRY(load_ucx());
  // An agent's threads may still run while the process exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  NPUKIT_ASSIGN(TlsContext tls, load_tls(security.tls));
  return Credentials{security.secret, std::move(tls), pool_id, security.is_user_secret};
}

Status introduce(Channel& channel, const Credentials& credentials, const Timeouts& timeouts) {
  const auto& [secret, tls, pool_id, is_user_secret] = credentials;
  while (tls) {
    NPUKIT_ASSIGN(const bool is_secured, channel.try_secure(tls, Role::Peer));
    if (is_secured) break;
    NPUKIT_TRY(channel.wait(timeouts));
  }
  Hello hello{.has_secret = !secret.empty()};
  NPUKIT_ASSIGN(hello.nonce, make_nonce());
  auto answer = exchange(channel, encode_hello(hello), Kind::Challenge, timeouts);
  // An agent with TLS does not even refuse in clear.
  if (!answer && answer.error().code == ErrorCode::Closed && !tls) {
    answer.error().message += ": it has stopped, or may need TLS";
  }
  NPUKIT_ASSIGN(const Token challenge, std::move(answer));
  NPUKIT_ASSIGN(const Token ours, prove(Role::Peer, channel, secret, hello, challenge, pool_id));
  NPUKIT_ASSIGN(const Token due, prove(Role::Agent, channel, secret, hello, challenge, pool_id));
  NPUKIT_ASSIGN(const Token theirs,
                exchange(channel, encode_proof({pool_id, ours}), Kind::Welcome, timeouts));
  if (!same(theirs, due)) return fail(ErrorCode::PermissionDenied, "it did not prove the secret");
  return {};
}

Result<bool> Admission::advance(Channel& channel, const Credentials& credentials,
                                const std::function<bool()>& try_admit) {
  if (credentials.tls && !is_secured_) {
    NPUKIT_ASSIGN(is_secured_, channel.try_secure(credentials.tls, Role::Agent));
    if (!is_secured_) return false;
  }
  for (;;) {
    NPUKIT_ASSIGN(const std::optional<Frame> frame, channel.try_read_frame(kMaxHandshakeBytes));
    if (!frame) return false;
    if (hello_) {
      NPUKIT_TRY(welcome(channel, credentials, *frame, try_admit));
      return true;
    }
    NPUKIT_TRY(challenge(channel, credentials, *frame));
  }
}

Status Admission::challenge(Channel& channel, const Credentials& credentials, const Frame& frame) {
  if (frame.kind != Kind::Hello) return out_of_turn();
  NPUKIT_ASSIGN(hello_, decode_hello(frame.body));
  if (hello_->version != kWireVersion) {
    return refuse(channel, Refusal::Version,
                  fmt::format("it speaks protocol version {}, and this npukit version {}",
                              hello_->version, kWireVersion));
  }
  if (!hello_->has_secret && !credentials.secret.empty()) {
    return refuse(channel, Refusal::SecretNeeded, "it has no secret");
  }
  if (hello_->has_secret && credentials.secret.empty()) {
    return refuse(channel, Refusal::SecretUnexpected, "it has a secret, and this end has none");
  }
  NPUKIT_ASSIGN(nonce_, make_nonce());
  return channel.write(encode_token(Kind::Challenge, nonce_));
}

// The peer proves first, so that an attacker gets nothing to test guesses against.
Status Admission::welcome(Channel& channel, const Credentials& credentials, const Frame& frame,
                          const std::function<bool()>& try_admit) const {
  if (frame.kind != Kind::Proof) return out_of_turn();
  NPUKIT_ASSIGN(const Proof proof, decode_proof(frame.body));
  const auto proof_of = [&](Role role) {
    return prove(role, channel, credentials.secret, *hello_, nonce_, proof.pool_id);
  };
  NPUKIT_ASSIGN(const Token due, proof_of(Role::Peer));
  if (!same(proof.mac, due)) {
    return refuse(channel, Refusal::WrongSecret, "it has another secret");
  }
  // Another user could have relayed the handshake of one of ours.
  if (credentials.is_user_secret && !net::peer_may_be_own_user(channel.socket())) {
    return refuse(channel, Refusal::WrongSecret, "it is not this user's, and no secret is set");
  }
  if (proof.pool_id != credentials.pool_id) {
    return refuse(channel, Refusal::OtherPool, "it expects another pool");
  }
  if (!try_admit()) return refuse(channel, Refusal::Full, "there are too many connections");
  NPUKIT_ASSIGN(const Token ours, proof_of(Role::Agent));
  return channel.write(encode_token(Kind::Welcome, ours));
}

}  // namespace npukit::store::transport
