#include "store/core/transport/server.h"

#include "base/errors.h"
#include "store/core/transport/reactor.h"

namespace npukit::store {
namespace transport {
namespace {

struct CheckedServerOptions {
  Credentials credentials;
  std::vector<SocketAddress> addresses;
};

Result<CheckedServerOptions> check_options(const ServerOptions& options) {
  if (options.stall.count() <= 0 || options.stall > std::chrono::hours(24) ||
      options.max_peers == 0 || options.max_handshakes == 0 || options.max_requests == 0) {
    return fail(ErrorCode::InvalidArgument,
                "a server's limits must be above 0, and a stall no longer than a day");
  }
  CheckedServerOptions checked;
  NPUKIT_ASSIGN(const Endpoint endpoint, Endpoint::parse(options.address));
  NPUKIT_ASSIGN(checked.addresses, endpoint.resolve());
  NPUKIT_ASSIGN(checked.credentials,
                Credentials::load(options.security, options.pool_id, options.ucx));
  if (!options.insecure && !checked.credentials.protect_network() &&
      !std::ranges::all_of(checked.addresses, &SocketAddress::is_loopback)) {
    return fail(ErrorCode::InvalidArgument,
                "listening on {} would let anyone on the network read and change the cache: set a "
                "secret (NPUKIT_SECRET_FILE) or TLS, or pass --insecure",
                options.address);
  }
  return checked;
}

class SocketServer final : public Server {
 public:
  SocketServer(std::unique_ptr<Reactor> reactor, std::string address)
      : reactor_(std::move(reactor)), address_(std::move(address)) {}
  ~SocketServer() override {
    // A forked child has none of its threads, and must leave the parent's socket file.
    if (fork_count_ != fork_count()) std::ignore = reactor_.release();
  }

  [[nodiscard]] std::string address() const override { return address_; }
  [[nodiscard]] ServerStats stats() const override { return reactor_->stats(); }

 private:
  std::unique_ptr<Reactor> reactor_;
  std::string address_;
  std::uint32_t fork_count_ = fork_count();
};

}  // namespace
}  // namespace transport

Status Server::check(const ServerOptions& options) {
  NPUKIT_TRY(transport::check_options(options));
  return {};
}

Result<std::unique_ptr<Server>> Server::start(const ServerOptions& options, Backend& backend) {
  NPUKIT_ASSIGN(transport::CheckedServerOptions checked, transport::check_options(options));
  auto listener = transport::Listener::open(checked.addresses.front());
  for (std::size_t i = 1; !listener && i < checked.addresses.size(); ++i) {
    listener = transport::Listener::open(checked.addresses[i]);
  }
  NPUKIT_TRY(listener);
  std::string address = (*listener)->address().text();
  auto reactor = std::make_unique<transport::Reactor>(options, std::move(checked.credentials),
                                                      std::move(*listener), backend);
  NPUKIT_TRY(reactor->start());
  return std::make_unique<transport::SocketServer>(std::move(reactor), std::move(address));
}

}  // namespace npukit::store
