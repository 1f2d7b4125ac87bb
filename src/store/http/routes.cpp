#include "store/http/routes.h"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/text.h"
#include "store/access.h"
#include "store/http/metrics.h"

namespace npukit::store::http {
namespace {

using Json = nlohmann::json;

struct Context {
  const Request& request;
  Store& store;
  SideTable& side_table;

  [[nodiscard]] Result<std::string> required(std::string_view name) const {
    if (auto value = request.parameter(name)) return std::move(*value);
    return fail(ErrorCode::InvalidArgument, "Missing '{}' parameter", name);
  }
  void count(Call call, Outcome outcome) const {
    if (const Meter* const meter = Access::meter(store)) meter->count(call, outcome);
  }
};

Reply json_reply(const Json& object, int status = 200) {
  return {object.dump(-1, ' ', false, Json::error_handler_t::replace),
          "application/json; charset=utf-8", status};
}

Reply error_reply(const std::string& message, int status) {
  return json_reply(
      {{"success", false}, {"error_message", message}, {"timestamp", std::time(nullptr)}}, status);
}

Failure key_not_found() { return fail(ErrorCode::NotFound, "Key not found"); }

// MemCache gives "unknown" for its roles when it runs without fail-over, as we do.
constexpr const char* kUnknown = "unknown";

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

Result<Reply> health(const Context& context) {
  NPUKIT_ASSIGN(const AgentStatus agent, context.store.agent_status());
  const std::string_view disk = disk_problem(agent.stats.disk_state);
  const char* const separator = agent.problem.empty() || disk.empty() ? "" : "; ";
  return json_reply({{"status", "ok"},
                     {"service_ready", true},
                     {"role", kUnknown},
                     {"ha_state", kUnknown},
                     {"leader_address", kUnknown},
                     {"view_version", 0},
                     {"pool", context.store.pool_name()},
                     {"agent", agent.running},
                     {"directory", to_string(agent.directory)},
                     {"disk", to_string(agent.stats.disk_state)},
                     {"disk_losses", agent.stats.disk_losses},
                     {"problem", fmt::format("{}{}{}", agent.problem, separator, disk)}});
}

Result<Reply> alive(const Context& /*context*/) { return Reply{"ok"}; }
Result<Reply> role(const Context& /*context*/) { return Reply{kUnknown}; }

Result<Reply> leader(const Context& /*context*/) {
  return json_reply({{"present", false}, {"leader_address", kUnknown}, {"view_version", 0}});
}

Result<Reply> metrics(const Context& context) {
  NPUKIT_ASSIGN(const Figures figures, Figures::of(context.store));
  return Reply{prometheus_text(figures), "text/plain; version=0.0.4; charset=utf-8"};
}

Result<Reply> summary(const Context& context) {
  NPUKIT_ASSIGN(const Figures figures, Figures::of(context.store));
  return Reply{summary_line(figures)};
}

Result<Reply> latencies(const Context& context) {
  NPUKIT_ASSIGN(const Traffic traffic, context.store.traffic());
  return Reply{latency_table(traffic)};
}

Result<Reply> all_keys(const Context& context) {
  NPUKIT_ASSIGN(auto keys, context.store.keys(context.request.parameter("prefix").value_or("")));
  context.count(Call::GetAllKeys, Outcome::Success);
  std::ranges::sort(keys);
  Reply reply;
  for (const std::string& key : keys) (reply.body += as_line(key)) += '\n';
  return reply;
}

Json describe(std::string_view key, const std::vector<Replica>& replicas) {
  Json blobs = Json::array();
  for (const Replica& copy : replicas) {
    blobs.push_back({{"rank", copy.rank}, {"medium", copy.tier == Tier::Disk ? "SSD" : "DRAM"}});
  }
  return {{"key", is_utf8(key) ? std::string(key) : as_line(key)},
          {"size", replicas.empty() ? 0 : replicas.front().size},
          {"prot", 0},
          {"numBlobs", replicas.size()},
          {"valid", !replicas.empty()},
          {"blobs", blobs}};
}

Result<Reply> query_key(const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_ASSIGN(const auto replicas, context.store.replicas(std::array{std::string_view(key)}));
  context.count(Call::Query, replicas.front().empty() ? Outcome::NotFound : Outcome::Success);
  if (!replicas.front().empty()) return json_reply(describe(key, replicas.front()));
  NPUKIT_ASSIGN(const AgentStatus agent, context.store.agent_status());
  if (agent.directory != DirectoryState::Down) return key_not_found();
  return fail(ErrorCode::Unreachable, "Key not found on this host, and the directory is down");
}

// A key with a comma in it goes in a `key` parameter of its own.
Result<Reply> query_keys(const Context& context) {
  const std::string list = context.request.parameter("keys").value_or("");
  const std::vector<std::string> single = context.request.parameters("key");
  std::vector<std::string_view> keys = split(list, ',');
  keys.insert(keys.end(), single.begin(), single.end());
  if (keys.empty()) NPUKIT_TRY(context.required("keys"));
  NPUKIT_ASSIGN(const auto replicas, context.store.replicas(keys));
  Json data = Json::array();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    context.count(Call::Query, replicas[i].empty() ? Outcome::NotFound : Outcome::Success);
    data.push_back(describe(keys[i], replicas[i]));
  }
  context.count(Call::BatchQuery, Outcome::Success);
  return json_reply({{"success", true}, {"data", data}});
}

Result<Reply> remove_key(const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  const Status removed = context.store.remove(key);
  context.count(Call::Remove, outcome_of(removed));
  if (outcome_of(removed) == Outcome::NotFound) return key_not_found();
  NPUKIT_TRY(removed);
  return json_reply({{"success", true}, {"message", "key deleted"}});
}

Result<Reply> remove_all(const Context& context) {
  const Status cleared = context.store.clear();
  context.count(Call::RemoveAll, cleared ? Outcome::Success : Outcome::Failure);
  NPUKIT_TRY(cleared);
  return json_reply({{"success", true}, {"message", "all keys deleted"}});
}

Result<Reply> get_metadata(const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_ASSIGN(std::string value, context.side_table.get(key));
  if (is_utf8(value)) return Reply{std::move(value)};
  return Reply{std::move(value), "application/octet-stream"};
}

Result<Reply> put_metadata(const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_TRY(context.side_table.put(key, context.request.body));
  return Reply{"metadata updated"};
}

Result<Reply> remove_metadata(const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_TRY(context.side_table.remove(key));
  return Reply{"metadata deleted"};
}

std::uint64_t free_bytes(const Segment& segment) {
  return segment.capacity_bytes - std::min(segment.used_bytes, segment.capacity_bytes);
}

double share_of(const Segment& segment, std::uint64_t bytes) {
  if (segment.capacity_bytes == 0) return 0;
  return static_cast<double>(bytes) / static_cast<double>(segment.capacity_bytes);
}

Json describe(const char* name_field, const Segment& segment) {
  return {{name_field, segment.name},
          {"medium", segment.medium},
          {"total_bytes", segment.capacity_bytes},
          {"used_bytes", segment.used_bytes},
          {"remaining_bytes", free_bytes(segment)},
          {"remaining_ratio", share_of(segment, free_bytes(segment))}};
}

Reply capacity_reply(const Capacity& capacity, Json fields) {
  fields["timestamp"] = std::time(nullptr);
  fields["data_source_ready"] = true;
  fields["degraded"] = capacity.is_partial;
  return json_reply(fields);
}

Result<Segment> named_segment(const Context& context) {
  NPUKIT_ASSIGN(const std::string name, context.required("segment"));
  NPUKIT_ASSIGN(const Capacity capacity, Capacity::of(context.store));
  const auto found = std::ranges::find(capacity.segments, name, &Segment::name);
  if (found == capacity.segments.end()) return fail(ErrorCode::NotFound, "Segment not found");
  return *found;
}

Result<Reply> all_segments(const Context& context) {
  NPUKIT_ASSIGN(const Capacity capacity, Capacity::of(context.store));
  Reply reply;
  for (const Segment& segment : capacity.segments) (reply.body += segment.name) += '\n';
  return reply;
}

Result<Reply> query_segment(const Context& context) {
  NPUKIT_ASSIGN(const Segment segment, named_segment(context));
  return json_reply(describe("segment", segment));
}

Result<Reply> segment_status(const Context& context) {
  NPUKIT_ASSIGN(const Segment segment, named_segment(context));
  return json_reply(
      {{"success", true}, {"segment", segment.name}, {"status", 1}, {"status_name", "OK"}});
}

Result<Reply> usage(const Context& context) {
  NPUKIT_ASSIGN(const Capacity capacity, Capacity::of(context.store));
  const auto usage_of = [&](std::string_view medium) -> Json {
    const Segment all = capacity.total(medium);
    return {{"total_bytes", all.capacity_bytes},
            {"used_bytes", all.used_bytes},
            {"free_bytes", free_bytes(all)},
            {"usage_ratio", share_of(all, all.used_bytes)}};
  };
  return capacity_reply(capacity, {{"npu", usage_of("HBM")}, {"cpu", usage_of("DRAM")}});
}

Result<Reply> remaining(const Context& context) {
  NPUKIT_ASSIGN(const Capacity capacity, Capacity::of(context.store));
  Json segments = Json::array();
  for (const Segment& one : capacity.segments) segments.push_back(describe("segment_name", one));
  return capacity_reply(capacity, {{"segments", segments}});
}

enum class Audience { Anyone, Guarded };

struct Route {
  std::string_view method;
  std::string_view path;
  Result<Reply> (*answer)(const Context&);
  Audience audience = Audience::Anyone;
  std::string_view removal_parameter;  // The only one that a DELETE takes, if it takes any.
};

constexpr auto kRoutes = std::to_array<Route>({
    {"GET", "/health", health},
    {"GET", "/livez", alive},
    {"GET", "/role", role},
    {"GET", "/ha_status", role},
    {"GET", "/leader", leader},
    {"GET", "/metrics", metrics},
    {"GET", "/metrics/summary", summary},
    {"GET", "/api/v1/analysis/alloc_free_latency", latencies},
    {"GET", "/get_all_segments", all_segments},
    {"GET", "/query_segment", query_segment},
    {"GET", "/api/v1/segments/status", segment_status},
    {"GET", "/api/v1/capacity/usage", usage},
    {"GET", "/api/v1/capacity/segment_remaining", remaining},
    {"GET", "/get_all_keys", all_keys, Audience::Guarded},
    {"GET", "/query_key", query_key, Audience::Guarded},
    {"GET", "/batch_query_keys", query_keys, Audience::Guarded},
    {"DELETE", "/key", remove_key, Audience::Guarded, "key"},
    {"DELETE", "/all_keys", remove_all, Audience::Guarded},
    {"GET", "/metadata", get_metadata, Audience::Guarded},
    {"PUT", "/metadata", put_metadata, Audience::Guarded},
    {"DELETE", "/metadata", remove_metadata, Audience::Guarded, "key"},
});

// Whatever a client adds to a removal may be meant to narrow it, so nothing is ignored.
Status check_removal(const Route& route, const Request& request) {
  const std::vector<std::string_view> names = request.parameter_names();
  for (const std::string_view name : names) {
    if (name.empty() || name != route.removal_parameter) {
      return fail(ErrorCode::InvalidArgument, "DELETE {} has no '{}' parameter", route.path,
                  as_line(name));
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

Reply Routes::answer(const Request& request, Store& store) {
  const auto route = std::ranges::find_if(kRoutes, [&](const Route& one) {
    return one.path == request.path() && one.method == request.method;
  });
  if (route == kRoutes.end()) {
    return std::ranges::count(kRoutes, request.path(), &Route::path) == 0
               ? error_reply("No such route", 404)
               : error_reply("This route does not take that method", 405);
  }
  if (route->audience == Audience::Guarded) {
    const Status admitted = guard_.admit(request);
    if (!admitted) return error_reply(admitted.error().message, 401);
  }
  if (route->method == "DELETE") {
    const Status checked = check_removal(*route, request);
    if (!checked) return error_reply(checked.error().message + ", so nothing was removed", 400);
  }
  Result<Reply> reply = route->answer({request, store, side_table_});
  if (reply) return std::move(*reply);
  // MemCache's clients expect errors with 200. But a probe must see that the pool is gone.
  return error_reply(reply.error().message, reply.error().code == ErrorCode::Closed ? 503 : 200);
}

}  // namespace npukit::store::http
