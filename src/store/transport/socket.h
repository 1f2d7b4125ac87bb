// Addresses, and non-blocking sockets that a forked child does not keep.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "store/transport/patience.h"

namespace npukit::store::transport {

// Closed in a forked child, where it would keep a dead agent's port open, or a dead reader's pins.
class Descriptor {
 public:
  // `open` gives a descriptor, or -1 and errno, which is still set on return. It must not block.
  static Descriptor from(const std::function<int()>& open);

  [[nodiscard]] int get() const { return file_ ? file_->get() : -1; }
  explicit operator bool() const { return get() >= 0; }

 private:
  struct Close {
    void operator()(FileDescriptor* file) const;
  };
  std::unique_ptr<FileDescriptor, Close> file_;
};

// It changes in a forked child.
std::uint32_t fork_generation();

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  static SocketAddress local_end_of(int socket);

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] bool is_unix() const { return storage.ss_family == AF_UNIX; }
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] std::string host() const;  // Or the path.
  [[nodiscard]] std::string text() const;
};

// HOST:PORT, [IPV6]:PORT or unix:PATH.
struct Endpoint {
  std::string host;
  std::string port;
  std::vector<SocketAddress> addresses;  // Empty while the host is only a name.

  static Result<Endpoint> parse(const std::string& address);
  // It may wait for a name server.
  [[nodiscard]] Result<std::vector<SocketAddress>> resolve() const;
};

Result<Descriptor> connect_to(const SocketAddress& address, const Patience& patience);

class Listener {
 public:
  // Replaces a Unix socket's file if nothing listens there.
  static Result<std::unique_ptr<Listener>> open(const SocketAddress& address);
  ~Listener();

  // Without a descriptor, errno says why.
  [[nodiscard]] Descriptor accept(SocketAddress& from) const;
  [[nodiscard]] int get() const { return socket_.get(); }
  [[nodiscard]] const SocketAddress& address() const { return address_; }

 private:
  Descriptor socket_;
  SocketAddress address_;
  ino_t file_ = 0;
};

}  // namespace npukit::store::transport
