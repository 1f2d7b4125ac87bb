#include "store/transport/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>

#include "base/errors.h"
#include "base/parent_only.h"
#include "base/text.h"

namespace npukit::store::transport {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

template <typename Address>
Address view_as(const SocketAddress& address) {
  Address viewed;
  std::memcpy(&viewed, &address.storage, sizeof viewed);
  return viewed;
}

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

void tune(int socket, const SocketAddress& address) {
  if (address.is_unix()) {
    set_option(socket, SOL_SOCKET, SO_SNDBUF, 1 << 20);
    return;
  }
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // A host that vanishes is noticed within 25 s, and its pins end.
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

Result<Descriptor> open_socket(const SocketAddress& address) {
  Descriptor opened = Descriptor::from([&] {
    return socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
  if (!opened) return fail_errno(errno, "open a socket");
  return opened;
}

Result<std::vector<SocketAddress>> look_up(const Endpoint& endpoint, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(endpoint.host.c_str(), endpoint.port.c_str(), &hints, &first)) {
    return fail(ErrorCode::NotFound, "cannot resolve '{}': {}", endpoint.host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);
  std::vector<SocketAddress> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = found.emplace_back(SocketAddress{.size = entry->ai_addrlen});
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
  }
  return found;
}

Status remove_stale_socket(const SocketAddress& address) {
  const std::string path = address.host();
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) {
    return fail(ErrorCode::AlreadyExists, "cannot listen on {}: a file that is no socket is there",
                address.text());
  }
  NPUKIT_ASSIGN(const Descriptor probe, open_socket(address));
  if (connect(probe.get(), address.get(), address.size) != 0 && errno == ECONNREFUSED) {
    unlink(path.c_str());
  }
  return {};
}

}  // namespace

Status wait_for(std::span<pollfd> descriptors, const Patience& patience) {
  constexpr std::chrono::milliseconds kAbandonCheck{20};
  const Patience once = patience.from_now();
  do {
    auto left = std::max(once.deadline - Clock::now(), Clock::duration::zero());
    if (once.abandoned != nullptr) left = std::min<Clock::duration>(left, kAbandonCheck);
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(left);
    const timespec timeout{seconds.count(), std::chrono::nanoseconds(left - seconds).count()};
    const int ready = ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return fail_errno(errno, "wait for a socket");
  } while (!once.is_over());
  return fail(ErrorCode::Unreachable, "it did not answer in time");
}

Status wait_for(int descriptor, short events, const Patience& patience) {
  pollfd wanted{.fd = descriptor, .events = events};
  return wait_for({&wanted, 1}, patience);
}

Descriptor Descriptor::from(const std::function<int()>& open) {
  ParentOnly& all = ParentOnly::get();
  auto file = std::make_unique<FileDescriptor>();
  Descriptor made;
  std::unique_lock lock(all.mutex);
  *file = FileDescriptor(open());
  // With a standard stream closed, the next message would be written to a peer.
  if (*file && file->get() <= STDERR_FILENO) {
    *file = FileDescriptor(fcntl(file->get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }
  const int error = errno;
  if (*file) {
    all.files.insert(file.get());
    made.file_.reset(file.release());
  }
  lock.unlock();
  errno = error;
  return made;
}

void Descriptor::Close::operator()(FileDescriptor* file) const {
  const std::scoped_lock lock(ParentOnly::get().mutex);
  ParentOnly::get().files.erase(file);
  std::default_delete<FileDescriptor>()(file);
}

std::uint32_t fork_generation() { return ParentOnly::forks.load(std::memory_order_relaxed); }

SocketAddress SocketAddress::local_end_of(int socket) {
  SocketAddress address;
  getsockname(socket, address.get(), &address.size);
  return address;
}

bool SocketAddress::is_loopback() const {
  if (storage.ss_family == AF_INET) {
    return ntohl(view_as<sockaddr_in>(*this).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  if (storage.ss_family != AF_INET6) return is_unix();
  const in6_addr address = view_as<sockaddr_in6>(*this).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

std::string SocketAddress::host() const {
  if (is_unix()) {
    const auto address = view_as<sockaddr_un>(*this);
    return {address.sun_path, strnlen(address.sun_path, sizeof address.sun_path)};
  }
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(get(), size, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

std::string SocketAddress::text() const {
  if (is_unix()) return fmt::format("{}{}", kUnixPrefix, host());
  if (storage.ss_family == AF_INET) {
    return fmt::format("{}:{}", host(), ntohs(view_as<sockaddr_in>(*this).sin_port));
  }
  return fmt::format("[{}]:{}", host(), ntohs(view_as<sockaddr_in6>(*this).sin6_port));
}

Result<Endpoint> Endpoint::parse(const std::string& address) {
  const auto malformed = [&] {
    return fail(ErrorCode::InvalidArgument,
                "'{}' is not an address: write HOST:PORT, [IPV6]:PORT or unix:PATH", address);
  };
  if (address.find('\0') != std::string::npos) return malformed();
  if (address.starts_with(kUnixPrefix)) {
    const std::string path = address.substr(kUnixPrefix.size());
    sockaddr_un named{.sun_family = AF_UNIX};
    if (path.empty() || path.size() >= sizeof named.sun_path) {
      return fail(ErrorCode::InvalidArgument, "a socket's path has 1 to {} bytes, and '{}' has {}",
                  sizeof named.sun_path - 1, path, path.size());
    }
    path.copy(named.sun_path, path.size());
    SocketAddress resolved{.size = sizeof named};
    std::memcpy(&resolved.storage, &named, sizeof named);
    return Endpoint{.host = path, .addresses = {resolved}};
  }
  const std::size_t colon = address.rfind(':');
  if (colon == std::string::npos) return malformed();
  Endpoint endpoint{.host = address.substr(0, colon), .port = address.substr(colon + 1)};
  const bool bracketed = endpoint.host.starts_with('[') && endpoint.host.ends_with(']');
  if (bracketed) endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  if (endpoint.host.empty() || !parse_integer<std::uint16_t>(endpoint.port) ||
      endpoint.host.find_first_of(bracketed ? "[]/ " : "[]/ :") != std::string::npos) {
    return malformed();
  }
  if (auto numeric = look_up(endpoint, AI_NUMERICHOST)) endpoint.addresses = std::move(*numeric);
  return endpoint;
}

Result<std::vector<SocketAddress>> Endpoint::resolve() const {
  if (!addresses.empty()) return addresses;
  return look_up(*this, 0);
}

Result<Descriptor> connect_to(const SocketAddress& address, const Patience& patience) {
  const Patience once = patience.from_now();
  NPUKIT_ASSIGN(Descriptor socket, open_socket(address));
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
    NPUKIT_TRY(wait_for(socket.get(), POLLOUT, once));
    socklen_t size = sizeof error;
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error != 0) return fail_errno(error, "connect");
  return socket;
}

Result<std::unique_ptr<Listener>> Listener::open(const SocketAddress& address) {
  const std::string action = "listen on " + address.text();
  auto listener = std::make_unique<Listener>();
  NPUKIT_ASSIGN(listener->socket_, open_socket(address));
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

Descriptor Listener::accept(SocketAddress& from) const {
  Descriptor socket = Descriptor::from(
      [&] { return accept4(get(), from.get(), &from.size, SOCK_NONBLOCK | SOCK_CLOEXEC); });
  if (socket) tune(socket.get(), address_);
  return socket;
}

}  // namespace npukit::store::transport
