// What the two ends of a connection must prove to each other.
#pragma once

#include <string>

#include "npukit/cluster.h"

namespace npukit::store {

struct Security {
  std::string secret;  // Proved, never sent. Empty: none.
  TlsFiles tls;
};

}  // namespace npukit::store
