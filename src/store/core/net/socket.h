// All sockets are non-blocking, and a forked child does not keep them.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <memory>

#include "base/parent_only.h"
#include "store/core/net/address.h"
#include "store/core/net/timeouts.h"

namespace npukit::store::net {

// The error is an errno, which is ETIMEDOUT after a timeout.
tl::expected<ParentDescriptor, int> try_to_connect(const SocketAddress& address,
                                                   const Timeouts& timeouts);
// Returns at once. A TCP socket becomes writable when it has connected, or has failed to.
tl::expected<ParentDescriptor, int> start_connecting(const SocketAddress& address);
// Works like try_to_connect, with the error as a message.
// Fails with System if this process or host is short of something, and else with Unreachable.
Result<ParentDescriptor> connect_to(const SocketAddress& address, const Timeouts& timeouts);

class Listener {
 public:
  // Replaces a Unix socket's file if nothing listens there.
  static Result<std::unique_ptr<Listener>> open(const SocketAddress& address);
  ~Listener();

  // Without a descriptor, errno says why.
  [[nodiscard]] ParentDescriptor accept(SocketAddress& from) const;
  [[nodiscard]] int get() const { return socket_.get(); }
  [[nodiscard]] const SocketAddress& address() const { return address_; }

 private:
  ParentDescriptor socket_;
  SocketAddress address_;
  ino_t file_ = 0;
};

}  // namespace npukit::store::net
