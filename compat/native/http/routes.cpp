#include "native/http/routes.h"

#include <ctime>

#include "base/escape.h"
#include "base/text.h"
#include "native/calls.h"
#include "native/http/reports.h"
#include "native/http/side_table.h"
#include "store/access.h"
#include "store/agent/http/routes.h"
#include "store/cache/cache.h"
#include "store/tiers/pool/listing.h"

namespace npukit::memcache {
namespace {

Failure key_not_found() { return fail(ErrorCode::NotFound, "Key not found"); }

// MemCache gives "unknown" for its roles when it runs without fail-over, as we do.
constexpr const char* kUnknown = "unknown";

Result<Reply> role(const Context& /*context*/) { return Reply{kUnknown}; }

Result<Reply> leader(const Context& /*context*/) {
  return json_reply({{"present", false}, {"leader_address", kUnknown}, {"view_version", 0}});
}

Result<Reply> summary(const Context& context) {
  NPUKIT_ASSIGN(const Readings readings, Readings::of(context.store));
  return Reply{summary_line(context.store, readings)};
}

Result<Reply> latencies(const Context& context) {
  NPUKIT_ASSIGN(const Traffic traffic, context.store.traffic());
  return Reply{latency_table(traffic)};
}

Result<Reply> all_keys(const Context& context) {
  constexpr std::size_t kChunkBytes = 64 * kKiB;
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(context.store));
  count(context.store, Call::GetAllKeys, Outcome::Success);
  const auto stream = [kept = cache->shared_from_this(),
                       prefix =
                           context.request.parameter("prefix").value_or("")](const auto& write) {
    std::string lines;
    store::for_each_sorted_key(kept->pool, kept->space, prefix, [&](std::string_view key) {
      (lines += printable(key)) += '\n';
      return lines.size() < kChunkBytes || write(std::exchange(lines, {}));
    });
    write(lines);
  };
  return Reply{.stream = stream};
}

Json describe(std::string_view key, const std::vector<Replica>& replicas) {
  Json blobs = Json::array();
  for (const Replica& copy : replicas) {
    blobs.push_back(
        {{"rank", copy.rank}, {"medium", copy.tier == TierKind::Disk ? "SSD" : "DRAM"}});
  }
  return {{"key", is_utf8(key) ? std::string(key) : printable(key)},
          {"size", replicas.empty() ? 0 : replicas.front().size},
          {"prot", 0},
          {"numBlobs", replicas.size()},
          {"valid", !replicas.empty()},
          {"blobs", blobs}};
}

Result<Reply> query_key(const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_ASSIGN(const auto replicas, context.store.replicas(std::array{std::string_view(key)}));
  count(context.store, Call::Query,
        replicas.front().empty() ? Outcome::NotFound : Outcome::Success);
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
    count(context.store, Call::Query, replicas[i].empty() ? Outcome::NotFound : Outcome::Success);
    data.push_back(describe(keys[i], replicas[i]));
  }
  count(context.store, Call::BatchQuery, Outcome::Success);
  return json_reply({{"success", true}, {"data", data}});
}

Result<Reply> remove_key(const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  const Status removed = context.store.remove(key);
  count(context.store, Call::Remove, outcome_of(removed));
  if (outcome_of(removed) == Outcome::NotFound) return key_not_found();
  NPUKIT_TRY(removed);
  return json_reply({{"success", true}, {"message", "key deleted"}});
}

Result<Reply> remove_all(const Context& context) {
  const Status cleared = context.store.clear();
  count(context.store, Call::RemoveAll, cleared ? Outcome::Success : Outcome::Failure);
  NPUKIT_TRY(cleared);
  return json_reply({{"success", true}, {"message", "all keys deleted"}});
}

Result<Reply> get_metadata(SideTable& table, const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_ASSIGN(std::string value, table.get(key));
  if (is_utf8(value)) return Reply{std::move(value)};
  return Reply{std::move(value), "application/octet-stream"};
}

Result<Reply> put_metadata(SideTable& table, const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_TRY(table.put(key, context.request.body));
  return Reply{"metadata updated"};
}

Result<Reply> remove_metadata(SideTable& table, const Context& context) {
  NPUKIT_ASSIGN(const std::string key, context.required("key"));
  NPUKIT_TRY(table.remove(key));
  return Reply{"metadata deleted"};
}

std::uint64_t free_bytes(const HostMedium& segment) {
  return segment.capacity_bytes - std::min(segment.used_bytes, segment.capacity_bytes);
}

double share_of(const HostMedium& segment, std::uint64_t bytes) {
  if (segment.capacity_bytes == 0) return 0;
  return static_cast<double>(bytes) / static_cast<double>(segment.capacity_bytes);
}

Json describe(const char* name_field, const HostMedium& segment) {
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

Result<HostMedium> named_segment(const Context& context) {
  NPUKIT_ASSIGN(const std::string name, context.required("segment"));
  NPUKIT_ASSIGN(const Capacity capacity, Capacity::of(context.store));
  const auto found = std::ranges::find(capacity.segments, name, &HostMedium::name);
  if (found == capacity.segments.end()) return fail(ErrorCode::NotFound, "Segment not found");
  return *found;
}

Result<Reply> all_segments(const Context& context) {
  NPUKIT_ASSIGN(const Capacity capacity, Capacity::of(context.store));
  Reply reply;
  for (const HostMedium& segment : capacity.segments) (reply.body += segment.name) += '\n';
  return reply;
}

Result<Reply> query_segment(const Context& context) {
  NPUKIT_ASSIGN(const HostMedium segment, named_segment(context));
  return json_reply(describe("segment", segment));
}

Result<Reply> segment_status(const Context& context) {
  NPUKIT_ASSIGN(const HostMedium segment, named_segment(context));
  return json_reply(
      {{"success", true}, {"segment", segment.name}, {"status", 1}, {"status_name", "OK"}});
}

Result<Reply> usage(const Context& context) {
  NPUKIT_ASSIGN(const Capacity capacity, Capacity::of(context.store));
  const auto usage_of = [&](std::string_view medium) -> Json {
    const HostMedium all = capacity.total(medium);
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
  for (const HostMedium& one : capacity.segments) segments.push_back(describe("segment_name", one));
  return capacity_reply(capacity, {{"segments", segments}});
}

}  // namespace

std::shared_ptr<const Extension> http_extension() {
  const auto with_table = [table = std::make_shared<SideTable>()](auto answer) {
    return [table, answer](const Context& context) { return answer(*table, context); };
  };
  const auto extension = std::make_shared<Extension>();
  extension->routes = {
      {"GET", "/role", role},
      {"GET", "/ha_status", role},
      {"GET", "/leader", leader},
      {"GET", "/metrics/summary", summary},
      {"GET", "/api/v1/analysis/alloc_free_latency", latencies},
      {"GET", "/get_all_segments", all_segments},
      {"GET", "/query_segment", query_segment},
      {"GET", "/api/v1/segments/status", segment_status},
      {"GET", "/api/v1/capacity/usage", usage},
      {"GET", "/api/v1/capacity/segment_remaining", remaining},
      {"GET", "/get_all_keys", all_keys, Audience::Guarded, Scope::Namespace},
      {"GET", "/query_key", query_key, Audience::Guarded, Scope::Namespace},
      {"GET", "/batch_query_keys", query_keys, Audience::Guarded, Scope::Namespace},
      {"DELETE", "/key", remove_key, Audience::Guarded, Scope::Namespace, "key"},
      {"DELETE", "/all_keys", remove_all, Audience::Guarded, Scope::Namespace},
      {"GET", "/metadata", with_table(get_metadata), Audience::Guarded},
      {"PUT", "/metadata", with_table(put_metadata), Audience::Guarded},
      {"DELETE", "/metadata", with_table(remove_metadata), Audience::Guarded, Scope::Pool, "key"},
  };
  // MemCache's clients expect errors to come with the status 200.
  for (Route& route : extension->routes) route.error_status = 200;
  extension->health_fields = {{"service_ready", true},
                              {"role", kUnknown},
                              {"ha_state", kUnknown},
                              {"leader_address", kUnknown},
                              {"view_version", 0}};
  extension->add_metrics = add_metrics;
  return extension;
}

}  // namespace npukit::memcache
