// What the two ends of a connection must prove to each other.
#pragma once

#include <string>

#include "npukit/cluster.h"

namespace npukit::store {

struct Security {
  std::string secret;  // Proved, never sent. Empty: none.
  TlsFiles tls;
  // It is the one of user_secret(), so the other end must be this user's, on loopback.
  bool is_user_secret = false;
};

}  // namespace npukit::store
