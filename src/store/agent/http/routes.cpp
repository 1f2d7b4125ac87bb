#include "store/agent/http/routes.h"

#include <algorithm>
#include <ctime>

#include "base/errors.h"
#include "base/escape.h"
#include "store/agent/http/namespaces.h"

namespace npukit::store::http {
namespace {

constexpr std::string_view kNamespaceParameter = "namespace";

Reply error_reply(const std::string& message, int status) {
  return json_reply(
      {{"success", false}, {"error_message", message}, {"timestamp", std::time(nullptr)}}, status);
}

// Anyone may read it, so it names no path. The agent's log does.
std::string_view disk_problem(DiskState state) {
  switch (state) {
    case DiskState::Recovered:
      return "the disk has lost values in the last ten minutes, and is in use again";
    case DiskState::Failing:
      return "writes to the disk fail";
    case DiskState::Missing:
      return "the disk's folder has gone, and what is in its place lacks the space or cannot be "
             "used";
    default:
      return {};
  }
}

Result<Reply> health(Store& store, Json fields) {
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  const std::string_view disk = disk_problem(agent.stats.disk_state);
  const char* const separator = agent.problem.empty() || disk.empty() ? "" : "; ";
  fields.update({{"status", "ok"},
                 {"pool", store.pool_name()},
                 {"agent", agent.running},
                 {"directory", to_string(agent.directory)},
                 {"disk", to_string(agent.stats.disk_state)},
                 {"disk_losses", agent.stats.disk_losses},
                 {"problem", fmt::format("{}{}{}", agent.problem, separator, disk)}});
  return json_reply(fields);
}

// As in Kubernetes, each `exclude` names a cause that does not count.
Result<Reply> readiness(const Context& context) {
  NPUKIT_ASSIGN(const AgentStatus agent, context.store.agent_status());
  const std::vector<std::string> excluded = context.request.parameters("exclude");
  for (const std::string& cause : excluded) {
    if (std::ranges::count(agent.checks, cause, &ReadinessCheck::cause) == 0)
      return error_reply(fmt::format("There is no cause '{}' to exclude", printable(cause)), 400);
  }
  Json causes = Json::array();
  for (const ReadinessCheck& check : agent.checks) {
    if (!check.fails || std::ranges::count(excluded, check.cause) != 0) continue;
    causes.push_back(
        {{"cause", check.cause},
         {"problem", check.problem + (check.detail.empty() ? "" : ": ") + check.detail},
         {"remedy", check.remedy}});
  }
  return json_reply({{"ready", causes.empty()}, {"causes", causes}}, causes.empty() ? 200 : 503);
}

Result<Reply> list_namespaces(const Context& context) {
  NPUKIT_ASSIGN(const auto spaces, context.store.namespaces());
  Json list = Json::array();
  for (const NamespaceStats& space : spaces) list.emplace_back(to_json(space));
  return json_reply({{"namespaces", list}});
}

// An empty or a second name is refused, since ignoring it could widen a removal to all namespaces.
Result<std::optional<std::string>> namespace_of(const Route& route, const Request& request) {
  const auto count = std::ranges::count(request.parameter_names(), kNamespaceParameter);
  if (count == 0 || route.audience == Audience::Anyone) return std::nullopt;
  if (route.scope != Scope::Namespace || count > 1) {
    return fail(ErrorCode::InvalidArgument, "{} {} {} '{}' parameter", route.method, route.path,
                route.scope == Scope::Namespace ? "takes one" : "has no", kNamespaceParameter);
  }
  std::string name = request.parameter(kNamespaceParameter).value_or("");
  NPUKIT_TRY(check_namespace_name(name));
  return name;
}

Result<Reply> answer_in(const std::optional<std::string>& space, const Route& route,
                        const Request& request, Store& store) {
  if (!space) return route.answer({request, store});
  NPUKIT_ASSIGN(Store named, store.in_namespace(*space));
  return route.answer({request, named});
}

// Whatever a client adds to a removal may be meant to narrow it, so nothing is ignored.
Status check_removal(const Route& route, const Request& request) {
  std::vector<std::string_view> names = request.parameter_names();
  std::erase(names, kNamespaceParameter);
  for (const std::string_view name : names) {
    if (name.empty() || name != route.removal_parameter) {
      return fail(ErrorCode::InvalidArgument, "DELETE {} has no '{}' parameter", route.path,
                  printable(name));
    }
  }
  if (names.size() > 1) {
    return fail(ErrorCode::InvalidArgument, "DELETE {} takes one '{}'", route.path, names.front());
  }
  if (request.has_body)
    return fail(ErrorCode::InvalidArgument, "DELETE {} takes no body", route.path);
  return {};
}

}  // namespace

Result<std::string> Context::required(std::string_view name) const {
  if (auto value = request.parameter(name)) return std::move(*value);
  return fail(ErrorCode::InvalidArgument, "Missing '{}' parameter", name);
}

Reply json_reply(const Json& object, int status) {
  return {object.dump(-1, ' ', false, Json::error_handler_t::replace),
          "application/json; charset=utf-8", status};
}

Routes::Routes(Guard guard, const Extension& extension)
    : guard_(std::move(guard)), routes_(extension.routes) {
  const auto answer_health = [fields = extension.health_fields](const Context& context) {
    return health(context.store, fields);
  };
  const auto answer_metrics = [add =
                                   extension.add_metrics](const Context& context) -> Result<Reply> {
    NPUKIT_ASSIGN(const Readings readings, Readings::of(context.store));
    MetricsPage page;
    add_store_metrics(page, readings);
    if (add) add(page, context.store, readings);
    return Reply{page.text(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  routes_.push_back({"GET", "/health", answer_health});
  routes_.push_back({"GET", "/livez", [](const Context&) { return Reply{"ok"}; }});
  routes_.push_back({"GET", "/readyz", readiness});
  routes_.push_back({"GET", "/metrics", answer_metrics});
  routes_.push_back({"GET", "/namespaces", list_namespaces, Audience::Guarded});
}

Reply Routes::answer(const Request& request, Store& store) const {
  const auto route = std::ranges::find_if(routes_, [&](const Route& one) {
    return one.path == request.path() && one.method == request.method;
  });
  if (route == routes_.end()) {
    return std::ranges::count(routes_, request.path(), &Route::path) == 0
               ? error_reply("No such route", 404)
               : error_reply("This route does not take that method", 405);
  }
  if (route->audience == Audience::Guarded) {
    const Status admitted = guard_.admit(request);
    if (!admitted) return error_reply(admitted.error().message, 401);
  }
  const bool removes = route->method == "DELETE";
  const auto space = (removes ? check_removal(*route, request) : Status{}).and_then([&] {
    return namespace_of(*route, request);
  });
  if (!space) {
    return error_reply(space.error().message + (removes ? ", so nothing was removed" : ""), 400);
  }
  Result<Reply> reply = answer_in(*space, *route, request, store);
  if (reply) return std::move(*reply);
  return error_reply(reply.error().message,
                     reply.error().code == ErrorCode::Closed ? 503 : route->error_status);
}

}  // namespace npukit::store::http
