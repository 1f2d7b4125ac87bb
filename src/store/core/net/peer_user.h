#pragma once

#include "npukit/error.h"

namespace npukit::store::net {

// Succeeds only if the other end is on loopback, and a process of this user still has it open. It
// is Unsupported if the kernel tells nothing of any TCP socket, as in some sandboxes.
Status check_peer_is_own_user(int socket);

// It accepts a peer if the kernel cannot tell, so a secret must protect the connection too.
bool peer_may_be_own_user(int socket);

}  // namespace npukit::store::net
