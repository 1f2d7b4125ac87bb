// Who is at the other end of a TCP connection on loopback.
#pragma once

#include "npukit/error.h"

namespace npukit::store::net {

// Succeeds only if the other end is on loopback, and a process of this user still has it open.
// Unsupported if the kernel tells nothing of any TCP socket, as in some sandboxes.
Status check_peer_is_own_user(int socket);

// For a connection that a secret protects too: a kernel that cannot tell is no objection.
bool peer_may_be_own_user(int socket);

}  // namespace npukit::store::net
