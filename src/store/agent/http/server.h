// Serves a Store's health, its Prometheus metrics and an extension's routes over HTTP.
#pragma once

#include <memory>
#include <string>

#include "npukit/store.h"

namespace npukit::store {

namespace http {
struct Extension;
}

struct HttpOptions {
  std::string address = "127.0.0.1:0";
  // The routes that show keys or change state want the token derived from this. With no secret and
  // no TLS, they are for this user's processes on loopback.
  std::string secret;
  // With these it speaks HTTPS, and only to clients with a certificate that the authority signed.
  TlsFiles tls;
  // With no secret and no TLS, opens those routes to whoever can connect.
  bool insecure = false;
  // Closes them to clients beyond loopback, so that any address can be served with no secret.
  bool keys_on_loopback_only = false;
  std::shared_ptr<const http::Extension> extension;
};

// It leaves the process's signals alone. A forked child has none of its sockets or threads.
class HttpServer {
 public:
  // Fails with InvalidArgument if `listen` would refuse the options themselves.
  static Status check(const HttpOptions& options);
  // Binds the port. Clients wait in its backlog until show() is called.
  static Result<HttpServer> listen(const HttpOptions& options);

  HttpServer(HttpServer&&) noexcept;
  // Ends every connection, and waits for calls to the store that are in progress.
  ~HttpServer();

  // Answers about this store from now on, and has its pool count what its clients do.
  Status show(std::shared_ptr<Store> store);
  // It has the real port.
  [[nodiscard]] std::string address() const;

 private:
  class Acceptor;
  explicit HttpServer(std::unique_ptr<Acceptor> acceptor);
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace npukit::store
