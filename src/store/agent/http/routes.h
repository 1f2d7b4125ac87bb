#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "store/agent/http/guard.h"
#include "store/agent/http/metrics.h"

namespace npukit::store::http {

using Json = nlohmann::json;

struct Context {
  const Request& request;
  Store& store;  // It is on the namespace that the request names, if any.

  [[nodiscard]] Result<std::string> required(std::string_view name) const;
};

enum class Audience { Anyone, Guarded };
// A route on a namespace takes the parameter `namespace`.
enum class Scope { Pool, Namespace };

struct Route {
  std::string_view method;
  std::string_view path;
  std::function<Result<Reply>(const Context&)> answer;  // Any number of threads may call it.
  Audience audience = Audience::Anyone;
  Scope scope = Scope::Pool;
  std::string_view removal_parameter;  // A DELETE takes no other, but for `namespace`.
  int error_status = 500;              // A pool that has been destroyed always gives 503.
};

// An interface on top of the store adds these to the server.
struct Extension {
  std::vector<Route> routes;
  Json health_fields = Json::object();
  std::function<void(MetricsPage&, Store&, const Readings&)> add_metrics;
};

Reply json_reply(const Json& object, int status = 200);

class Routes {
 public:
  Routes(Guard guard, const Extension& extension);

  // Any number of threads may call it.
  Reply answer(const Request& request, Store& store) const;

 private:
  const Guard guard_;
  std::vector<Route> routes_;
};

}  // namespace npukit::store::http
