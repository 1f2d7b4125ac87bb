// npukit makes a secret for a user who has set none. It is valid on loopback only.
#pragma once

#include <string>

#include "npukit/error.h"

namespace npukit::store {

// The first call on this host makes it, and all of the user's processes then share it. It lies
// beside the pools' files, so it needs no home folder, and other hosts never see it.
Result<std::string> user_secret();

}  // namespace npukit::store
