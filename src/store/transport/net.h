// The names from net/ that the transport uses throughout.
#pragma once

#include "store/net/socket.h"

namespace npukit::store::transport {

using net::Clock;
using net::connect_to;
using net::Endpoint;
using net::Listener;
using net::Patience;
using net::SocketAddress;
using net::wait_for;

}  // namespace npukit::store::transport
