#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "base/errors.h"
#include "base/file.h"
#include "store/core/transport/tls.h"

namespace npukit::store::transport {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{16} << 20;
// This bounds what an unauthenticated peer can make us allocate.
constexpr long kMaxChainBytes = 32 << 10;

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;

// Holds a file's text, and wipes it afterwards since it may be a key or a password.
class PemFile {
 public:
  PemFile(std::string_view role, const std::string& path) : role_(role), path_(path) {}
  PemFile(const PemFile&) = delete;
  PemFile& operator=(const PemFile&) = delete;
  ~PemFile() { OPENSSL_cleanse(text_.data(), text_.size()); }

  Status read() {
    auto text = read_file(path_, kMaxFileBytes);
    if (!text) return fail(text.error().code, "TLS {}: {}", role_, text.error().message);
    text_ = std::move(*text);
    if (text_.size() > kMaxFileBytes) return bad("is larger than 16 MiB");
    bio_.reset(BIO_new_mem_buf(text_.data(), static_cast<int>(text_.size())));
    return {};
  }
  [[nodiscard]] Failure bad(std::string_view how) const {
    ERR_clear_error();
    return fail(ErrorCode::InvalidArgument, "the TLS {} {} {}", role_, path_, how);
  }
  // Tells whether the last read failed only because there was no further entry.
  [[nodiscard]] static bool ended_cleanly() {
    const bool clean = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    return clean;
  }
  [[nodiscard]] BIO* bio() const { return bio_.get(); }
  [[nodiscard]] std::string_view text() const { return text_; }

 private:
  std::string_view role_;
  std::string path_;
  std::string text_;
  Owned<BIO, BIO_free_all> bio_;
};

struct Password {
  std::string_view text;
  bool was_asked = false;

  // Without this, OpenSSL would ask at the terminal.
  static int give(char* buffer, int size, int /*writing*/, void* context) {
    if (context == nullptr) return -1;
    auto& password = *static_cast<Password*>(context);
    password.was_asked = true;
    return static_cast<int>(password.text.copy(buffer, size));
  }
};

Owned<X509, X509_free> next_certificate(const PemFile& file) {
  return Owned<X509, X509_free>(PEM_read_bio_X509(file.bio(), nullptr, Password::give, nullptr));
}

Status load_authority(SSL_CTX* context, const std::string& path) {
  PemFile file("authority", path);
  NPUKIT_TRY(file.read());
  int count = 0;
  for (; const auto certificate = next_certificate(file); ++count) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get());
  }
  if (count == 0 || !PemFile::ended_cleanly()) return file.bad("is not a PEM certificate");
  return {};
}

Status load_certificate(SSL_CTX* context, const std::string& path) {
  PemFile file("certificate", path);
  NPUKIT_TRY(file.read());
  const auto own = next_certificate(file);
  if (!own) return file.bad("is not a PEM certificate");
  if (X509_cmp_current_time(X509_get0_notAfter(own.get())) < 0) return file.bad("has expired");
  if (SSL_CTX_use_certificate(context, own.get()) != 1) {
    return file.bad("cannot be used: " + last_tls_error());
  }
  while (const auto issuer = next_certificate(file)) {
    if (SSL_CTX_add1_chain_cert(context, issuer.get()) != 1) {
      return file.bad("cannot be used: " + last_tls_error());
    }
  }
  if (!PemFile::ended_cleanly()) return file.bad("has a damaged chain");
  return {};
}

Status load_key(SSL_CTX* context, const TlsFiles& files) {
  PemFile password_file("key password", files.key_password);
  if (!files.key_password.empty()) NPUKIT_TRY(password_file.read());
  Password password{password_file.text().substr(0, password_file.text().find_first_of("\r\n"))};
  PemFile file("key", files.key);
  NPUKIT_TRY(file.read());
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(file.bio(), nullptr, Password::give, &password));
  if (!key && !password.was_asked) return file.bad("is not a PEM private key");
  if (!key && files.key_password.empty())
    return file.bad("is encrypted, and needs a password file");
  if (!key) return file.bad("does not open with the password in " + files.key_password);
  if (X509_check_private_key(SSL_CTX_get0_certificate(context), key.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1) {
    return file.bad("does not belong to the certificate " + files.certificate);
  }
  return {};
}

Status load_revocations(SSL_CTX* context, const std::string& path) {
  PemFile file("revocation list", path);
  NPUKIT_TRY(file.read());
  X509_STORE* const store = SSL_CTX_get_cert_store(context);
  int count = 0;
  while (const Owned<X509_CRL, X509_CRL_free> list{
      PEM_read_bio_X509_CRL(file.bio(), nullptr, Password::give, nullptr)}) {
    const ASN1_TIME* const end = X509_CRL_get0_nextUpdate(list.get());
    if (end != nullptr && X509_cmp_current_time(end) < 0) return file.bad("has expired");
    X509_STORE_add_crl(store, list.get());
    ++count;
  }
  if (count == 0 || !PemFile::ended_cleanly()) return file.bad("is not a PEM revocation list");
  X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
  return {};
}

}  // namespace

Result<TlsContext> load_tls(const TlsFiles& files) {
  if (files.certificate.empty()) {
    if ((files.authority + files.key + files.key_password + files.revocations).empty()) return {};
    return fail(ErrorCode::InvalidArgument, "TLS files are given, but no certificate");
  }
  if (files.authority.empty() || files.key.empty()) {
    return fail(ErrorCode::InvalidArgument, "TLS needs {} as well as a certificate",
                files.key.empty() ? "a key" : "an authority");
  }
  ERR_clear_error();
  TlsContext owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1) {
    return fail(ErrorCode::Unsupported, "cannot set up TLS 1.3: {}", last_tls_error());
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_max_cert_list(context, kMaxChainBytes);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // AES-128 comes first, since it is the fastest where the CPU has AES instructions.
  SSL_CTX_set_ciphersuites(
      context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  NPUKIT_TRY(load_authority(context, files.authority));
  NPUKIT_TRY(load_certificate(context, files.certificate));
  NPUKIT_TRY(load_key(context, files));
  if (!files.revocations.empty()) NPUKIT_TRY(load_revocations(context, files.revocations));
  return owner;
}

Result<TlsContext> load_client_tls(const TlsFiles& files) {
  if (files.certificate.empty() != files.key.empty()) {
    return fail(ErrorCode::InvalidArgument, "TLS needs both a certificate and its key, or neither");
  }
  ERR_clear_error();
  TlsContext owner(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) != 1) {
    return fail(ErrorCode::Unsupported, "cannot set up TLS: {}", last_tls_error());
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
  if (files.authority.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else {
    NPUKIT_TRY(load_authority(context, files.authority));
  }
  if (!files.certificate.empty()) {
    NPUKIT_TRY(load_certificate(context, files.certificate));
    NPUKIT_TRY(load_key(context, files));
  }
  if (!files.revocations.empty()) NPUKIT_TRY(load_revocations(context, files.revocations));
  return owner;
}

}  // namespace npukit::store::transport
