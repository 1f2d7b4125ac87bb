#include "store/core/net/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "base/errors.h"
#include "base/text.h"

namespace npukit::store::net {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

template <typename Address>
Address view_as(const SocketAddress& address) {
  Address viewed;
  std::memcpy(&viewed, &address.storage, sizeof viewed);
  return viewed;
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

}  // namespace

SocketAddress SocketAddress::local_end_of(int socket) {
  SocketAddress address;
  getsockname(socket, address.get(), &address.size);
  return address;
}

std::optional<SocketAddress> SocketAddress::remote_end_of(int socket) {
  SocketAddress address;
  if (getpeername(socket, address.get(), &address.size) != 0) return std::nullopt;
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
  const in_port_t port = storage.ss_family == AF_INET ? view_as<sockaddr_in>(*this).sin_port
                                                      : view_as<sockaddr_in6>(*this).sin6_port;
  return join_address(host(), std::to_string(ntohs(port)));
}

Endpoint Endpoint::of(std::string host, std::string port) {
  Endpoint endpoint{std::move(host), std::move(port)};
  if (auto numeric = look_up(endpoint, AI_NUMERICHOST)) endpoint.addresses = std::move(*numeric);
  return endpoint;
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
  std::string host = address.substr(0, colon);
  std::string port = address.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty() || !parse_integer<std::uint16_t>(port) ||
      host.find_first_of(bracketed ? "[]/ " : "[]/ :") != std::string::npos) {
    return malformed();
  }
  return of(std::move(host), std::move(port));
}

Result<std::vector<SocketAddress>> Endpoint::resolve() const {
  if (!addresses.empty()) return addresses;
  return look_up(*this, 0);
}

std::string join_address(std::string_view host, std::string_view port) {
  const bool is_ipv6 = host.find(':') != std::string_view::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

bool is_loopback(const std::string& address) {
  const Result<Endpoint> endpoint = Endpoint::parse(address);
  if (!endpoint) return false;
  if (endpoint->addresses.empty()) return endpoint->host == "localhost";
  return std::ranges::all_of(endpoint->addresses, &SocketAddress::is_loopback);
}

}  // namespace npukit::store::net
