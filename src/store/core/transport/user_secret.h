// The secret that npukit makes for a user who has set none. It is good on loopback only.
#pragma once

#include <string>

#include "npukit/error.h"

namespace npukit::store {

// Made at the first call on this host, and the same for all of the user's processes from then on.
// It lies beside the pools' files, so it needs no home folder, and other hosts never see it.
Result<std::string> user_secret();

}  // namespace npukit::store
