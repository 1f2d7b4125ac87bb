#include "store/core/transport/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.h"

namespace npukit::store::transport {
namespace {

constexpr std::size_t kMaxCallBytes = std::size_t{1} << 20;

int socket_of(BIO* bio) { return *static_cast<const int*>(BIO_get_data(bio)); }

int note_retry(BIO* bio, ssize_t count, int direction) {
  BIO_clear_retry_flags(bio);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
    BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
  }
  return static_cast<int>(count);
}

// OpenSSL's own socket BIO raises SIGPIPE.
const BIO_METHOD* quiet_socket() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "npukit socket");
    BIO_meth_set_write(made, [](BIO* bio, const char* data, int size) {
      return note_retry(bio, send(socket_of(bio), data, size, MSG_NOSIGNAL), BIO_FLAGS_WRITE);
    });
    BIO_meth_set_read(made, [](BIO* bio, char* data, int size) {
      return note_retry(bio, recv(socket_of(bio), data, size, 0), BIO_FLAGS_READ);
    });
    BIO_meth_set_ctrl(
        made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  return method;
}

}  // namespace

std::string last_tls_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "unknown error";
}

Result<std::unique_ptr<TlsSession>> TlsSession::start(const TlsContext& context, int socket,
                                                      Role role) {
  auto session = std::make_unique<TlsSession>();
  session->socket_ = socket;
  session->ssl_ = {SSL_new(context.get()), SSL_free};
  SSL* const ssl = session->ssl_.get();
  BIO* const bio = ssl != nullptr ? BIO_new(quiet_socket()) : nullptr;
  if (bio == nullptr) return fail(ErrorCode::OutOfMemory, "cannot start TLS: {}", last_tls_error());
  BIO_set_data(bio, &session->socket_);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl, bio, bio);
  role == Role::Agent ? SSL_set_accept_state(ssl) : SSL_set_connect_state(ssl);
  return session;
}

Result<std::size_t> TlsSession::outcome_of(int result) {
  if (result > 0) return result;
  const int error = SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
    awaited_ = error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    return 0;
  }
  const bool not_tls = ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER;
  const std::string reason = last_tls_error();
  if (error != SSL_ERROR_SSL) {
    return fail(ErrorCode::Closed, "it closed the connection{}",
                SSL_is_init_finished(ssl_.get()) == 1 ? "" : ", and may not use TLS");
  }
  if (const long verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
    return fail(ErrorCode::PermissionDenied, "its TLS certificate is refused: {}",
                X509_verify_cert_error_string(verdict));
  }
  if (not_tls) return fail(ErrorCode::PermissionDenied, "it does not use TLS, and this end does");
  return fail(ErrorCode::PermissionDenied, "TLS failed: {}", reason);
}

void TlsSession::ask_for(const std::string& host_name) {
  SSL_set_tlsext_host_name(ssl_.get(), host_name.c_str());
}

bool TlsSession::is_certified_as(const std::string& host) const {
  const auto* const chain = SSL_get0_verified_chain(ssl_.get());
  // OpenSSL takes a name with a leading dot for any name under it.
  if (chain == nullptr || host.empty() || host.front() == '.') return false;
  X509* const certificate = sk_X509_value(chain, 0);
  constexpr int kNotAnAddress = -2;
  const int as_address = X509_check_ip_asc(certificate, host.c_str(), 0);
  if (as_address != kNotAnAddress) return as_address == 1;
  return X509_check_host(certificate, host.data(), host.size(),
                         X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
}

Result<bool> TlsSession::shake_hands() {
  ERR_clear_error();
  NPUKIT_ASSIGN(const std::size_t done, outcome_of(SSL_do_handshake(ssl_.get())));
  return done != 0;
}

Result<std::size_t> TlsSession::read(void* data, std::size_t size) {
  ERR_clear_error();
  return outcome_of(SSL_read(ssl_.get(), data, static_cast<int>(std::min(size, kMaxCallBytes))));
}

Result<std::size_t> TlsSession::write(const void* data, std::size_t size) {
  ERR_clear_error();
  return outcome_of(SSL_write(ssl_.get(), data, static_cast<int>(std::min(size, kMaxCallBytes))));
}

bool TlsSession::has_buffered() const { return SSL_has_pending(ssl_.get()) == 1; }

Result<Token> TlsSession::binding() const {
  constexpr std::string_view kLabel = "EXPORTER-Channel-Binding";  // RFC 9266 defines it.
  Token token{};
  if (SSL_export_keying_material(ssl_.get(), token.data(), token.size(), kLabel.data(),
                                 kLabel.size(), nullptr, 0, 0) != 1) {
    return fail(ErrorCode::System, "cannot bind to the TLS session: {}", last_tls_error());
  }
  return token;
}

}  // namespace npukit::store::transport
