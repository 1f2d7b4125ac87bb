#include "store/tiers/remote/directory/shard_links.h"

#include "base/text.h"

namespace npukit::store::directory {

const Shard* owner_of(const ShardMap& map, std::size_t slot) {
  const std::size_t index = owner_index(map.owners, slot);
  return index < map.shards.size() ? &map.shards[index] : nullptr;
}

DirectoryServer server_of(const Shard& shard, DirectoryServer login) {
  login.host = shard.host;
  login.port = shard.port;
  if (login.tls.is_on) login.tls.announced_name = shard.name;
  return login;
}

// Redis 6.2 takes one section at a time.
void ask_for_stamp(Commands& commands) {
  commands.add({"INFO", "server"});
  commands.add({"INFO", "replication"});
}

std::uint64_t stamp_in(const RedisConnection& connection, std::size_t first_command) {
  const std::string_view replication = connection.reply(first_command + 1)[0].text;
  const auto process = field_of(connection.reply(first_command)[0].text, "run_id:");
  if (!process || field_of(replication, "role:") != "master") return 0;
  const std::string both =
      fmt::format("{}{}", *process, field_of(replication, "master_replid:").value_or(""));
  return XXH3_64bits(both.data(), both.size()) | 1;
}

void ShardLinks::follow(const DirectoryServer& server, const ShardMap& map, std::stop_token stop) {
  auto old = std::exchange(links_, {});
  if (stop != stop_) old.clear();
  stop_ = std::move(stop);
  const auto add = [&](const Shard& shard, DirectoryServer wanted) {
    const auto kept =
        std::ranges::find_if(old, [&](const auto& link) { return link && link->server == wanted; });
    links_.push_back(kept == old.end() ? std::make_unique<Link>() : std::move(*kept));
    links_.back()->shard = shard;
    links_.back()->server = std::move(wanted);
  };
  owners_ = map.owners.size() == kSlots ? map.owners : "";
  if (!is_sharded()) return add({.is_up = true}, server);
  for (const Shard& shard : map.shards) add(shard, server_of(shard, server));
}

ShardLinks::Link* ShardLinks::link_for(std::size_t slot) const {
  const std::size_t index = index_of(slot);
  return index < links_.size() && links_[index]->shard.is_up ? links_[index].get() : nullptr;
}

void ShardLinks::clear() {
  for (const auto& link : links_) {
    link->commands.clear();
    link->items.clear();
    link->outcome = {};
  }
}

void ShardLinks::run(Deadline deadline) {
  using Fault = RedisConnection::Fault;
  std::vector<RedisConnection::Exchange> exchanges;
  const auto add = [&](Link& link) {
    if (!link.connection.is_open()) link.outcome = link.connection.start(link.server, stop_);
    if (link.outcome) exchanges.push_back({&link.connection, &link.commands, &link.outcome});
  };
  std::vector<Link*> reused;
  for (const auto& link : links_) {
    if (link->commands.count() == 0) continue;
    if (link->connection.is_open()) reused.push_back(link.get());
    add(*link);
  }
  RedisConnection::run_all(exchanges, deadline, RedisConnection::Refusals::AreReplies);

  // An old connection that turns out to be closed says nothing about the server, so it is replaced.
  exchanges.clear();
  for (Link* const link : reused) {
    const Fault fault = link->connection.fault();
    if (fault == Fault::HungUp || fault == Fault::Network) add(*link);
  }
  RedisConnection::run_all(exchanges, deadline, RedisConnection::Refusals::AreReplies);
}

}  // namespace npukit::store::directory
