#pragma once

#include <string>

#include "npukit/cluster.h"

namespace npukit::store {

struct Security {
  std::string secret;  // It is proved, never sent, and may be empty.
  TlsFiles tls;
  // It is the one of user_secret(), so the other end must be this user's, on loopback.
  bool is_user_secret = false;
};

}  // namespace npukit::store
