#pragma once

#include <string>
#include <string_view>

#include "store/core/transport/wire.h"

namespace npukit::store::transport {

Result<Token> hmac_sha256(const std::string& key, std::string_view message);

}  // namespace npukit::store::transport
