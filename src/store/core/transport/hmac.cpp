#include "store/core/transport/hmac.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "base/errors.h"

namespace npukit::store::transport {

Result<Token> hmac_sha256(const std::string& key, std::string_view message) {
  // This may be the first use of OpenSSL, and an agent's threads may run while the process exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  Token mac{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(), mac.data(),
           nullptr) == nullptr) {
    return fail(ErrorCode::Unsupported, "OpenSSL cannot compute HMAC-SHA256");
  }
  return mac;
}

}  // namespace npukit::store::transport
