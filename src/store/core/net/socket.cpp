#include "store/core/net/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/errors.h"

namespace npukit::store::net {
namespace {

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

void tune(int socket, const SocketAddress& address) {
  if (address.is_unix()) {
    set_option(socket, SOL_SOCKET, SO_SNDBUF, 1 << 20);
    return;
  }
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // A host that vanishes is noticed within 25 s, and its pins end. Firewalls keep the connection.
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

// Without a descriptor, errno says why.
ParentDescriptor open_socket(const SocketAddress& address) {
  return ParentDescriptor::from([&] {
    return socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
}

// Retrying a closed local port for long enough connects a socket to itself, which would then keep
// the server from starting.
bool resets_if_own_peer(int socket, const SocketAddress& peer) {
  const SocketAddress local = SocketAddress::local_end_of(socket);
  if (local.size != peer.size || std::memcmp(local.get(), peer.get(), peer.size) != 0) return false;
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return true;
}

Status remove_stale_socket(const SocketAddress& address) {
  const std::string path = address.host();
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) {
    return fail(ErrorCode::AlreadyExists, "cannot listen on {}: a file that is no socket is there",
                address.text());
  }
  const ParentDescriptor probe = open_socket(address);
  if (!probe) return fail_errno(errno, "open a socket");
  if (connect(probe.get(), address.get(), address.size) != 0 && errno == ECONNREFUSED) {
    unlink(path.c_str());
  }
  return {};
}

}  // namespace

tl::expected<ParentDescriptor, int> try_to_connect(const SocketAddress& address,
                                                   const Timeouts& timeouts) {
  const Timeouts once = timeouts.from_now();
  ParentDescriptor socket = open_socket(address);
  if (!socket) return tl::unexpected(errno);
  tune(socket.get(), address);
  const auto attempt = [&] {
    return connect(socket.get(), address.get(), address.size) == 0 ? 0 : errno;
  };
  int error = attempt();
  // A Unix socket whose backlog is full gives nothing to wait on.
  for (; error == EAGAIN && address.is_unix() && !once.is_over(); error = attempt()) {
    poll(nullptr, 0, 1);
  }
  if (error == EINPROGRESS) {
    if (!wait_for(socket.get(), POLLOUT, once)) return tl::unexpected(ETIMEDOUT);
    socklen_t size = sizeof error;
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error == 0 && resets_if_own_peer(socket.get(), address)) error = ECONNREFUSED;
  if (error != 0) return tl::unexpected(error);
  return socket;
}

tl::expected<ParentDescriptor, int> start_connecting(const SocketAddress& address) {
  ParentDescriptor socket = open_socket(address);
  if (!socket) return tl::unexpected(errno);
  tune(socket.get(), address);
  if (connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
    return tl::unexpected(errno);
  }
  if (resets_if_own_peer(socket.get(), address)) return tl::unexpected(ECONNREFUSED);
  return socket;
}

Result<ParentDescriptor> connect_to(const SocketAddress& address, const Timeouts& timeouts) {
  auto socket = try_to_connect(address, timeouts);
  if (socket) return std::move(*socket);
  if (socket.error() == ETIMEDOUT) return no_answer();
  constexpr std::array kShortages = {EMFILE, ENFILE, ENOMEM, ENOBUFS, EADDRNOTAVAIL};
  const bool is_own = std::ranges::count(kShortages, socket.error()) != 0;
  return fail(is_own ? ErrorCode::System : ErrorCode::Unreachable, "cannot connect: {}",
              std::generic_category().message(socket.error()));
}

Result<std::unique_ptr<Listener>> Listener::open(const SocketAddress& address) {
  const std::string action = "listen on " + address.text();
  auto listener = std::make_unique<Listener>();
  listener->socket_ = open_socket(address);
  if (!listener->socket_) return fail_errno(errno, action);
  const int socket = listener->get();
  if (address.is_unix()) {
    NPUKIT_TRY(remove_stale_socket(address));
    fchmod(socket, 0600);  // Linux gives the file this mode from the start.
  } else {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  }
  if (bind(socket, address.get(), address.size) != 0) return fail_errno(errno, action);
  listener->address_ = SocketAddress::local_end_of(socket);
  if (address.is_unix()) {
    const std::string path = address.host();
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) return fail_errno(errno, action);
    listener->file_ = status.st_ino;
    if (chmod(path.c_str(), 0600) != 0) return fail_errno(errno, action);
  }
  if (listen(socket, SOMAXCONN) != 0) return fail_errno(errno, action);
  return listener;
}

Listener::~Listener() {
  // A child between fork and exec may still share the socket, so closing it is not enough.
  const std::string path = file_ != 0 ? address_.host() : "";
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0 && status.st_ino == file_) unlink(path.c_str());
  shutdown(get(), SHUT_RDWR);
}

ParentDescriptor Listener::accept(SocketAddress& from) const {
  ParentDescriptor socket = ParentDescriptor::from(
      [&] { return accept4(get(), from.get(), &from.size, SOCK_NONBLOCK | SOCK_CLOEXEC); });
  if (socket) tune(socket.get(), address_);
  return socket;
}

}  // namespace npukit::store::net
