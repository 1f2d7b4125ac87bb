#pragma once

#include <string>
#include <string_view>

#include "base/size.h"
#include "npukit/error.h"

namespace npukit::store {

inline constexpr std::size_t kMaxSecretBytes = 4 * kKiB;

// This tells a user whose hosts work alone how to set a secret.
inline constexpr std::string_view kHowToShare =
    "To share keys, add this line on every host: export NPUKIT_SECRET_FILE=/etc/npukit/secret (one "
    "file for all, from `(umask 077; openssl rand -hex 32 >FILE)`). NPUKIT_INSECURE=1 or "
    "--insecure "
    "shares them with the whole network instead";

// Takes it from `file`, `secret`, $NPUKIT_SECRET_FILE or $NPUKIT_SECRET, in that order, or gives
// "".
Result<std::string> find_secret(const std::string& secret = {}, const std::string& file = {});

// Tells whether the modes of the file and of its folders let every user of the host read it.
bool anyone_can_read(const std::string& path);

// Tells whether the option or $NPUKIT_INSECURE waives the need for a secret.
bool is_insecure(bool option = false);

// These travel in clear, so neither reveals the secret or the other.
Result<std::string> derive_http_token(const std::string& secret);
Result<std::string> derive_directory_password(const std::string& secret);

}  // namespace npukit::store
