#pragma once

#include "store/core/net/socket.h"

namespace npukit::store::transport {

using net::connect_to;
using net::Endpoint;
using net::Listener;
using net::SocketAddress;
using net::Timeouts;
using net::wait_for;

}  // namespace npukit::store::transport
