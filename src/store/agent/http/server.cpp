#include "store/agent/http/server.h"

#include <algorithm>
#include <cerrno>
#include <list>
#include <mutex>

#include "base/errors.h"
#include "base/log.h"
#include "base/thread.h"
#include "store/agent/http/protocol.h"
#include "store/agent/http/routes.h"

namespace npukit::store {
namespace {

using namespace std::chrono_literals;
using net::Listener;
using net::SocketAddress;

// Each has a thread. One more closes the oldest, so that stalled clients cannot keep others out.
constexpr std::ptrdiff_t kMaxConnections = 64;
// A closed connection keeps its thread until its call to the store has returned.
constexpr std::size_t kMaxThreads = 4 * kMaxConnections;

struct CheckedHttpOptions {
  std::vector<SocketAddress> addresses;
  transport::TlsContext tls;
};

Result<CheckedHttpOptions> check_options(const HttpOptions& options) {
  CheckedHttpOptions checked;
  NPUKIT_ASSIGN(const auto endpoint, net::Endpoint::parse(options.address));
  NPUKIT_ASSIGN(checked.addresses, endpoint.resolve());
  NPUKIT_ASSIGN(checked.tls, transport::load_tls(options.tls));
  if (!options.insecure && !options.keys_on_loopback_only && options.secret.empty() &&
      !checked.tls && !std::ranges::all_of(checked.addresses, &SocketAddress::is_loopback)) {
    return fail(ErrorCode::InvalidArgument,
                "HTTP on {} would let anyone on the network list and remove keys: set a secret, or "
                "pass --insecure",
                options.address);
  }
  // Clients of "localhost" most often connect to 127.0.0.1.
  std::ranges::stable_partition(checked.addresses, [](const SocketAddress& address) {
    return address.storage.ss_family == AF_INET;
  });
  return checked;
}

}  // namespace

class HttpServer::Acceptor {
 public:
  Acceptor(std::unique_ptr<Listener> listener, transport::TlsContext tls, http::Routes routes)
      : listener_(std::move(listener)),
        tls_(std::move(tls)),
        routes_(std::move(routes)),
        protocol_([this](const http::Request& request) {
          return routes_.answer(request, *current_store());
        }) {}

  void show(std::shared_ptr<Store> store) {
    const std::scoped_lock lock(mutex_);
    store_ = std::move(store);
    if (thread_.joinable()) return;
    thread_ = start_thread("npukit-http", [this](const std::stop_token& stop) { run(stop); });
  }

  [[nodiscard]] std::string address() const { return listener_->address().text(); }
  [[nodiscard]] bool is_inherited() const { return fork_count_ != fork_count(); }

 private:
  struct ClientThread {
    explicit ClientThread(ParentDescriptor socket) : connection(std::move(socket)) {}

    http::HttpConnection connection;
    bool is_dropped = false;
    std::atomic<bool> is_over = false;
    std::jthread thread;
  };

  std::shared_ptr<Store> current_store() {
    const std::scoped_lock lock(mutex_);
    return store_;
  }

  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { shutdown(listener_->get(), SHUT_RDWR); });
    while (!stop.stop_requested()) {
      pollfd listening{listener_->get(), POLLIN, 0};
      poll(&listening, 1, clients_.empty() ? -1 : 1000);
      SocketAddress from;
      ParentDescriptor socket = listener_->accept(from);
      const bool is_short_of_resources = !socket && errno != EAGAIN && !stop.stop_requested();
      clients_.remove_if([](const ClientThread& client) { return client.is_over.load(); });
      if (socket) admit(std::move(socket));
      if (is_short_of_resources) std::this_thread::sleep_for(20ms);
    }
    for (const ClientThread& client : clients_) client.connection.shut_down();
    clients_.clear();
  }

  void admit(ParentDescriptor socket) {
    if (clients_.size() >= kMaxThreads) return;
    if (std::ranges::count(clients_, false, &ClientThread::is_dropped) >= kMaxConnections) {
      ClientThread& oldest = *std::ranges::find(clients_, false, &ClientThread::is_dropped);
      oldest.is_dropped = true;
      oldest.connection.shut_down();
    }
    ClientThread& client = clients_.emplace_back(std::move(socket));
    try {
      client.thread = start_thread("npukit-request",
                                   [this, &client](const std::stop_token&) { handle(client); });
    } catch (const std::system_error& error) {
      log(LogLevel::Warning, "an HTTP client is refused: {}", error.what());
      clients_.pop_back();
    }
  }

  void handle(ClientThread& client) {
    try {
      const Status secured = tls_ ? client.connection.start_tls(tls_) : Status{};
      secured ? protocol_.answer(client.connection)
              : log(LogLevel::Info, "an HTTPS client is refused: {}", secured.error().message);
    } catch (const std::exception& error) {
      log(LogLevel::Warning, "an HTTP request failed: {}", error.what());
    }
    client.connection.finish();
    client.is_over = true;
  }

  const std::uint32_t fork_count_ = fork_count();
  const std::unique_ptr<Listener> listener_;
  const transport::TlsContext tls_;
  std::mutex mutex_;
  std::shared_ptr<Store> store_;
  http::Routes routes_;
  http::Protocol protocol_;
  std::list<ClientThread> clients_;  // The oldest is first.
  std::jthread thread_;
};

Status HttpServer::check(const HttpOptions& options) {
  NPUKIT_TRY(check_options(options));
  return {};
}

Result<HttpServer> HttpServer::listen(const HttpOptions& options) {
  NPUKIT_ASSIGN(CheckedHttpOptions checked, check_options(options));
  NPUKIT_ASSIGN(http::Guard guard, http::Guard::make(options));
  NPUKIT_ASSIGN(auto listener, Listener::open(checked.addresses.front()));
  const SocketAddress& address = listener->address();
  if (!address.is_loopback() && guard.is_open() && !checked.tls) {
    log(LogLevel::Warning,
        "HTTP is open at {} with no secret and no TLS: whoever can connect can list and remove "
        "keys",
        address.text());
  }
  http::Routes routes(std::move(guard), options.extension ? *options.extension : http::Extension());
  return HttpServer(
      std::make_unique<Acceptor>(std::move(listener), std::move(checked.tls), std::move(routes)));
}

HttpServer::HttpServer(std::unique_ptr<Acceptor> acceptor) : acceptor_(std::move(acceptor)) {}
HttpServer::HttpServer(HttpServer&&) noexcept = default;

HttpServer::~HttpServer() {
  if (acceptor_ && acceptor_->is_inherited()) std::ignore = acceptor_.release();
}

Status HttpServer::show(std::shared_ptr<Store> store) {
  if (acceptor_->is_inherited()) {
    return fail(ErrorCode::Closed, "the HTTP server belongs to the parent process");
  }
  NPUKIT_TRY(store->traffic());
  acceptor_->show(std::move(store));
  return {};
}

std::string HttpServer::address() const { return acceptor_->address(); }

}  // namespace npukit::store
