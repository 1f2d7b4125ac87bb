#include "store/tiers/remote/directory/master_resolver.h"

#include <functional>

#include "base/text.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;

constexpr auto kSentinelTimeout = 300ms;
constexpr auto kQueryInterval = 1s;

}  // namespace

MasterResolver::MasterResolver(DirectoryAddress address, std::stop_token stop)
    : address_(std::move(address)), stop_(std::move(stop)) {}

MasterResolver::Addresses MasterResolver::resolve(const DirectoryServer& server,
                                                  Deadline deadline) {
  const auto endpoint = net::Endpoint::of(server.host, std::to_string(server.port));
  if (!endpoint.addresses.empty()) return endpoint.addresses;
  std::shared_ptr<net::LookUp>& look_up = look_ups_[server.host];
  if (!look_up) {
    NPUKIT_ASSIGN(look_up, net::LookUp::start(endpoint));
  }
  Addresses found = look_up->wait(net::Timeouts::until(deadline, stop_));
  if (found || found.error().code != ErrorCode::Unreachable) look_up.reset();
  return found;
}

MasterResolver::Addresses MasterResolver::addresses_of(const DirectoryServer& server,
                                                       Deadline deadline) {
  Addresses addresses = resolve(server, deadline);
  if (!addresses) {
    return fail(ErrorCode::Unreachable, "the directory at {}: {}", endpoint_of(server),
                addresses.error().message);
  }
  if (!address_.why_loopback_only.empty()) {
    std::erase_if(*addresses, std::not_fn(&net::SocketAddress::is_loopback));
    if (addresses->empty()) {
      return fail(ErrorCode::InvalidArgument, "the directory at {} is beyond loopback, and {}",
                  endpoint_of(server), address_.why_loopback_only);
    }
  }
  return addresses;
}

Status MasterResolver::open(RedisConnection& connection, DirectoryServer server, Duration timeout,
                            const DerivedPasswords& derived) {
  NPUKIT_ASSIGN(const auto addresses, addresses_of(server, Clock::now() + timeout));
  if (server.tls.is_on && server.tls.name.empty()) server.tls.name = server.host;
  Status status;
  for (const net::SocketAddress& address : addresses) {
    server.host = address.host();
    status = connection.open(server, Clock::now() + timeout, stop_, derived);
    // What a server said matters more than that another address has none.
    const RedisConnection::Fault fault = connection.fault();
    if (status ||
        (fault != RedisConnection::Fault::Network && fault != RedisConnection::Fault::Silence))
      break;
  }
  return status;
}

Result<DirectoryServer> MasterResolver::ask_sentinel() {
  DirectoryServer& sentinel = address_.sentinels[current_];
  const auto ask = [&](DirectoryServer login) -> Status {
    login.tls = address_.server.tls;
    if (!sentinel_.is_usable()) NPUKIT_TRY(open(sentinel_, login, kSentinelTimeout));
    return sentinel_.run({{"SENTINEL", "get-master-addr-by-name", address_.master}},
                         Clock::now() + kSentinelTimeout);
  };
  Status asked = ask(sentinel);
  if (!asked && sentinel_.fault() == RedisConnection::Fault::NeedsLogin) {
    asked = ask({sentinel.host, sentinel.port, address_.server.user, address_.server.password});
  }
  NPUKIT_TRY(asked);
  if (sentinel_.reply(0)[0].kind == Value::Kind::Nil) {
    return fail(ErrorCode::Unreachable, "the sentinel at {} knows no master named '{}'",
                endpoint_of(sentinel), address_.master);
  }
  NPUKIT_ASSIGN(const auto answer, sentinel_.items(0, 2));
  DirectoryServer master = address_.server;
  master.host = answer[0].text;
  if (master.tls.is_on) {
    master.tls.name = sentinel.host;
    master.tls.announced_name = master.host;
  }
  master.port = parse_integer<std::uint16_t>(answer[1].text).value_or(0);
  if (master.port == 0) return sentinel_.foreign();
  return master;
}

Result<DirectoryServer> MasterResolver::ask_sentinels() {
  std::string problems;
  for (std::size_t left = address_.sentinels.size(); left > 0; --left) {
    auto master = ask_sentinel();
    if (master || master.error().code == ErrorCode::InvalidArgument) return master;
    problems += problems.empty() ? "" : "; ";
    problems += master.error().message;
    switch_sentinel();
  }
  return fail(ErrorCode::Unreachable, "no sentinel named the master: {}", problems);
}

void MasterResolver::switch_sentinel() {
  if (address_.sentinels.size() < 2) return;
  sentinel_.close();
  current_ = (current_ + 1) % address_.sentinels.size();
}

Status MasterResolver::connect(RedisConnection& connection) {
  if (address_.sentinels.empty()) {
    return open(connection, address_.server, kTimeout, address_.derived);
  }
  NPUKIT_ASSIGN(master_, ask_sentinels());
  next_query_ = Clock::now() + kQueryInterval;
  return open(connection, master_, kTimeout);
}

bool MasterResolver::master_has_moved() {
  if (address_.sentinels.empty() || Clock::now() < next_query_) return false;
  const auto master = ask_sentinel();
  next_query_ = Clock::now() + kQueryInterval;
  if (!master) switch_sentinel();
  return master && endpoint_of(*master) != endpoint_of(master_);
}

}  // namespace npukit::store::directory
