#include "store/core/net/peer_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/errors.h"
#include "base/file.h"
#include "store/core/net/address.h"

namespace npukit::store::net {
namespace {

struct DiagRequest {
  nlmsghdr header;
  inet_diag_req_v2 body;
};

struct DiagReply {
  nlmsghdr header;
  inet_diag_msg body;
};

void name_end(const SocketAddress& address, void* host, __be16& port) {
  if (address.storage.ss_family == AF_INET) {
    sockaddr_in ipv4{};
    std::memcpy(&ipv4, &address.storage, sizeof ipv4);
    std::memcpy(host, &ipv4.sin_addr, sizeof ipv4.sin_addr);
    port = ipv4.sin_port;
  } else {
    sockaddr_in6 ipv6{};
    std::memcpy(&ipv6, &address.storage, sizeof ipv6);
    std::memcpy(host, &ipv6.sin6_addr, sizeof ipv6.sin6_addr);
    port = ipv6.sin6_port;
  }
}

// Returns the kernel's record of the socket at `from` that is connected to `to`.
std::optional<inet_diag_msg> find_socket(int netlink, const SocketAddress& from,
                                         const SocketAddress& to) {
  DiagRequest request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = static_cast<std::uint8_t>(from.storage.ss_family);
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.idiag_states = ~0U;
  inet_diag_sockid& id = request.body.id;
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  name_end(from, id.idiag_src, id.idiag_sport);
  name_end(to, id.idiag_dst, id.idiag_dport);

  // The kernel has answered by the time that send returns.
  DiagReply reply{};
  if (send(netlink, &request, sizeof request, 0) < 0 ||
      recv(netlink, &reply, sizeof reply, MSG_DONTWAIT) != static_cast<ssize_t>(sizeof reply) ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // With no such connection, it gives whatever listens at `from`.
  if (reply.body.idiag_state == TCP_LISTEN) return std::nullopt;
  return reply.body;
}

Failure peer_has_gone() { return fail(ErrorCode::Closed, "it has closed its socket"); }

Failure kernel_cannot_tell() {
  return fail(ErrorCode::Unsupported, "this kernel does not tell which user a socket belongs to");
}

}  // namespace

Status check_peer_is_own_user(int socket) {
  const SocketAddress local = SocketAddress::local_end_of(socket);
  const auto peer = SocketAddress::remote_end_of(socket);
  if (!peer) return peer_has_gone();
  if (peer->is_unix() || !peer->is_loopback()) {
    return fail(ErrorCode::PermissionDenied, "it is not on loopback");
  }
  const FileDescriptor netlink(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (const int error = errno; !netlink) {
    if (error != EMFILE && error != ENFILE && error != ENOMEM && error != ENOBUFS) {
      return kernel_cannot_tell();
    }
    return fail_errno(error, "ask the kernel about a socket");
  }
  const auto theirs = find_socket(netlink.get(), *peer, local);
  const bool kernel_tells = theirs || find_socket(netlink.get(), local, *peer);
  // After a reset, another connection could have taken the same ports.
  if (!SocketAddress::remote_end_of(socket)) return peer_has_gone();
  if (!kernel_tells) return kernel_cannot_tell();
  // A socket that no process has open has no inode, and shows root as its user.
  if (!theirs || theirs->idiag_inode == 0) return peer_has_gone();
  if (theirs->idiag_uid == geteuid()) return {};
  return fail(ErrorCode::PermissionDenied, "it belongs to another user");
}

bool peer_may_be_own_user(int socket) {
  const Status checked = check_peer_is_own_user(socket);
  return checked || checked.error().code == ErrorCode::Unsupported;
}

}  // namespace npukit::store::net
