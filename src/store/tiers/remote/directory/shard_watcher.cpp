#include "store/tiers/remote/directory/shard_watcher.h"

#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;

constexpr auto kMapInterval = 1s;
constexpr auto kHurriedMapInterval = 200ms;
constexpr std::size_t kMaxShards = 255;  // The next index stands for no shard.

// Replies are flat, so an array is its head and then its items. Returns those, each whole.
std::vector<std::span<const Value>> items_of(std::span<const Value> array) {
  std::vector<std::span<const Value>> items;
  for (std::size_t end = 1; end < array.size();) {
    const std::size_t first = end;
    for (std::int64_t left = 1; left > 0 && end < array.size(); --left, ++end) {
      if (array[end].kind == Value::Kind::Array) left += array[end].number;
    }
    items.push_back(array.subspan(first, end - first));
  }
  return items;
}

bool is_numeric(const std::string& host) { return !net::Endpoint::of(host, "1").addresses.empty(); }

// A node is its endpoint, its port, its id, and pairs that say more.
std::optional<Shard> node_in(std::span<const Value> node, const DirectoryServer& asked) {
  constexpr std::size_t kMaxHostBytes = 255;
  if (node.size() < 3 || node[1].text.size() > kMaxHostBytes || node[2].number < 0 ||
      node[2].number > UINT16_MAX) {
    return std::nullopt;
  }
  const std::string host(node[1].text.empty() ? asked.host : node[1].text);
  Shard shard{host, static_cast<std::uint16_t>(node[2].number), host};
  const auto more = std::ranges::find(node.subspan(3), "hostname", &Value::text);
  if (node.end() - more > 1 && is_numeric(host)) shard.name = more[1].text.substr(0, kMaxHostBytes);
  return shard;
}

bool is_same_node(const Shard& a, const Shard& b) { return a.name == b.name && a.port == b.port; }

std::string why_down(const ShardLinks::Link& link) {
  if (!link.outcome) return link.outcome.error().message;
  const Value& reply = link.connection.reply(0)[0];
  const char* const fault = reply.kind != Value::Kind::Refusal ? "is not a master"
                            : reply.text.starts_with("NOAUTH") ? "needs a password (NOAUTH)"
                                                               : "refuses INFO";
  return fmt::format("the directory at {} {}", endpoint_of(link.server), fault);
}

}  // namespace

Deadline start_of(std::string_view info) {
  const std::string_view uptime = field_of(info, "uptime_in_seconds:").value_or("");
  return Clock::now() - std::chrono::seconds(parse_integer<std::uint32_t>(uptime).value_or(0));
}

Result<ShardMap> read_slots(RedisConnection& connection, std::vector<Shard>& replicas) {
  if (connection.reply(0)[0].kind != Value::Kind::Array) return connection.foreign();
  ShardMap map{.owners = std::string(kSlots, static_cast<char>(kMaxShards))};
  // Each range is its first slot, its last, its master and its replicas.
  auto ranges = items_of(connection.reply(0));
  if (std::ranges::any_of(ranges, [](auto range) { return range.size() < 3; })) {
    return connection.foreign();
  }
  std::ranges::sort(ranges, {}, [](auto range) { return range[1].number; });
  replicas.clear();
  for (const auto range : ranges) {
    const auto parts = items_of(range);
    const std::int64_t first = range[1].number;
    const std::int64_t last = range[2].number;
    const auto master = parts.size() < 3 ? std::nullopt : node_in(parts[2], connection.server());
    if (!master || first < 0 || last < first || std::cmp_greater_equal(last, kSlots)) {
      return connection.foreign();
    }
    const auto index = std::ranges::find(map.shards, *master) - map.shards.begin();
    if (std::cmp_equal(index, kMaxShards)) {
      connection.close();
      return fail(ErrorCode::Unreachable, "the directory has more than {} shards", kMaxShards);
    }
    std::fill(map.owners.begin() + first, map.owners.begin() + last + 1, static_cast<char>(index));
    if (index < std::ssize(map.shards)) continue;
    map.shards.push_back(*master);
    for (const auto node : std::span(parts).subspan(3)) {
      if (auto replica = node_in(node, connection.server())) replicas.push_back(*replica);
    }
  }
  return map;
}

ShardWatcher::ShardWatcher(DirectoryAddress address, DirectoryServer seed)
    : seed_(std::move(seed)),
      thread_(start_thread("npukit-shards",
                           [this, address = std::move(address)](const std::stop_token& stop) {
                             run(address, stop);
                           })) {}

Result<std::shared_ptr<const ShardMap>> ShardWatcher::map(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [&] { return outcome_.has_value(); });
  return outcome_.value_or(net::no_answer());
}

std::string ShardWatcher::problem() {
  const std::lock_guard lock(mutex_);
  return problem_;
}

Deadline ShardWatcher::oldest_start() {
  const std::lock_guard lock(mutex_);
  return oldest_start_;
}

void ShardWatcher::hurry() {
  const std::lock_guard lock(mutex_);
  is_hurried_ = true;
  changed_.notify_all();
}

void ShardWatcher::run(DirectoryAddress address, const std::stop_token& stop) {
  MasterResolver resolver(std::move(address), stop);
  while (!stop.stop_requested()) {
    const Deadline start = Clock::now();
    Result<ShardMap> map = read_slots_from_any(stop);
    const Status read =
        map.and_then([&](ShardMap& slots) { return ask_shards(slots, resolver, stop); });
    if (read && (map->shards != last_->shards || map->owners != last_->owners)) {
      map->version = random_id();
      last_ = std::make_shared<ShardMap>(std::move(*map));
    }
    std::unique_lock lock(mutex_);
    outcome_ = read.map([&] { return last_; });
    changed_.notify_all();
    Clock::wait_until(changed_, lock, start + kHurriedMapInterval, [] { return false; }, stop);
    if (read && std::ranges::all_of(last_->shards, &Shard::is_up)) {
      Clock::wait_until(changed_, lock, start + kMapInterval, [&] { return is_hurried_; }, stop);
    }
    is_hurried_ = false;
  }
}

Result<ShardMap> ShardWatcher::read_slots_from_any(const std::stop_token& stop) {
  const auto ask = [&]() -> Result<ShardMap> {
    // A node that is cut off from the others has an old map. It tells so only if asked for a key.
    NPUKIT_TRY(source_.run({{"CLUSTER", "SLOTS"}, {"MGET", kVersionKey}}, default_deadline(),
                           RedisConnection::Refusals::AreReplies));
    for (const std::size_t command : {0, 1}) {
      const Value& reply = source_.reply(command)[0];
      if (reply.kind != Value::Kind::Refusal || is_redirection(reply.text)) continue;
      return source_.refused(reply.text);
    }
    return read_slots(source_, replicas_);
  };
  // Hosts spread over the masters that answer. The home shard would be the last to hear that it
  // has been replaced, so it comes after them, and then come the nodes that did not answer.
  std::vector<Shard> nodes = last_->shards;
  std::ranges::rotate(
      nodes, nodes.begin() +
                 static_cast<std::ptrdiff_t>(random_id() % std::max<std::size_t>(nodes.size(), 1)));
  const Shard* const home = owner_of(*last_, kHomeSlot);
  const auto is_home = [&](const Shard& node) { return home != nullptr && node == *home; };
  std::ranges::stable_partition(nodes, std::not_fn(is_home));
  std::ranges::stable_partition(nodes, &Shard::is_up);
  const auto is_source = [&](const Shard& node) {
    return (nodes.size() == 1 || !is_home(node)) && server_of(node, seed_) == source_.server();
  };
  // A node that is cut off from a shard may also be cut off from the news of its failover.
  if (source_.is_open() && std::ranges::all_of(nodes, &Shard::is_up) &&
      std::ranges::any_of(nodes, is_source)) {
    if (auto map = ask()) return map;
    std::ranges::stable_partition(nodes, std::not_fn(is_source));
  }
  nodes.insert(nodes.end(), replicas_.begin(), replicas_.end());
  nodes.push_back({seed_.host, seed_.port});
  Result<ShardMap> map;
  for (const Shard& node : nodes) {
    map = source_.open(server_of(node, seed_), default_deadline(), stop).and_then(ask);
    if (map || stop.stop_requested()) break;
  }
  if (last_->shards.empty()) source_.close();  // Or all hosts would keep to the URL's node.
  return map;
}

Status ShardWatcher::ask_shards(ShardMap& map, MasterResolver& resolver,
                                const std::stop_token& stop) {
  std::vector<bool> was_up;
  for (Shard& shard : map.shards) {
    const auto old = std::ranges::find_if(last_->shards, std::bind_front(is_same_node, shard));
    was_up.push_back(old == last_->shards.end() || old->is_up);
    if (old != last_->shards.end()) shard.stamp = old->stamp;
    if (old != last_->shards.end() && old->is_up && !is_numeric(shard.host)) shard.host = old->host;
    // A node whose address the cluster does not know is given as a question mark.
    if (shard.host == "?") continue;
    const auto addresses = resolver.addresses_of(server_of(shard, seed_), default_deadline());
    if (addresses) shard.host = addresses->front().host();
    if (!addresses && addresses.error().code == ErrorCode::InvalidArgument) {
      return Failure(addresses.error());
    }
  }
  links_.follow(seed_, map, stop);
  links_.clear();
  for (const auto& link : links_.all()) ask_for_stamp(link->commands);
  links_.run(default_deadline());
  if (stop.stop_requested()) return net::no_answer();
  std::string first_problem;
  Deadline oldest_start = Deadline::max();
  for (std::size_t i = 0; i < map.shards.size(); ++i) {
    const ShardLinks::Link& link = *links_.all()[i];
    const std::uint64_t stamp = link.outcome ? stamp_in(link.connection, 0) : 0;
    map.shards[i].is_up = stamp != 0;
    if (stamp != 0) {
      map.shards[i].stamp = stamp;
      oldest_start = std::min(oldest_start, start_of(link.connection.reply(0)[0].text));
      continue;
    }
    const std::string problem = why_down(link);
    if (was_up[i]) log(LogLevel::Warning, "one shard's keys are misses for now: {}", problem);
    if (first_problem.empty()) first_problem = problem;
  }
  if (const auto unowned = std::ranges::count(map.owners, static_cast<char>(kMaxShards));
      unowned != 0 && first_problem.empty()) {
    first_problem = fmt::format("no node has {} of the directory's slots", unowned);
  }
  const std::lock_guard lock(mutex_);
  problem_ = std::move(first_problem);
  oldest_start_ = oldest_start;
  return {};
}

}  // namespace npukit::store::directory
