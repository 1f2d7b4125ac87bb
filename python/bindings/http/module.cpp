// The calls under npukit.http. It is a module of its own, so that a worker never loads the HTTP
// libraries, and so it joins a pool as a client of its own.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/errors.h"
#include "calls.h"
#include "native/http/routes.h"
#include "paths.h"
#include "store/agent/http/server.h"
#include "store/core/transport/secret.h"

namespace npukit::python {
namespace {

using store::HttpServer;

// One thread may close it while another is in a call. The GIL guards it.
struct Handle {
  std::shared_ptr<HttpServer> server;
  std::string address;
};

Handle start(const std::string& address, const std::string& secret, nb::handle secret_file,
             nb::handle tls, bool insecure, bool keys_on_loopback_only) {
  store::HttpOptions options{.address = address,
                             .tls = tls_from(tls),
                             .insecure = store::is_insecure(insecure),
                             .keys_on_loopback_only = keys_on_loopback_only,
                             .extension = memcache::http_extension()};
  const std::string path = path_from(secret_file);
  return unwrap(without_gil([&]() -> Result<Handle> {
    NPUKIT_ASSIGN(options.secret, store::find_secret(secret, path));
    NPUKIT_ASSIGN(HttpServer server, HttpServer::listen(options));
    std::string bound = server.address();
    return Handle{std::make_shared<HttpServer>(std::move(server)), std::move(bound)};
  }));
}

void show(const Handle& handle, const std::string& pool, const std::optional<std::string>& space) {
  const std::shared_ptr<HttpServer> server = handle.server;
  unwrap(without_gil([&]() -> Status {
    if (!server) return fail(ErrorCode::Closed, "the HTTP server is closed");
    NPUKIT_ASSIGN(Store store,
                  Store::open({.pool = pool, .create = false, .lend = 0, .space = space}));
    return server->show(std::make_shared<Store>(std::move(store)));
  }));
}

void stop(Handle& handle) {
  without_gil([server = std::move(handle.server)]() mutable {
    server.reset();
    return true;
  });
}

}  // namespace
}  // namespace npukit::python

NB_MODULE(_http, module) {
  using namespace npukit::python;
  // Daemon threads may still have a server at exit, and that is no fault.
  nb::set_leak_warnings(false);
  nb::class_<Handle>(module, "Handle")
      .def_ro("address", &Handle::address)
      .def("show", show, nb::arg("pool"), nb::arg("namespace").none())
      .def("close", stop);
  module.def("listen", start, nb::arg("address"), nb::arg("secret"), nb::arg("secret_file").none(),
             nb::arg("tls").none(), nb::arg("insecure"), nb::arg("keys_on_loopback_only"));
}
