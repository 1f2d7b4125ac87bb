#include "store/tiers/remote/directory/client.h"

#include "store/tiers/remote/directory/member_list.h"
#include "store/tiers/remote/directory/shard_links.h"
#include "store/tiers/remote/directory/shared_settings.h"

namespace npukit::store {
namespace directory {
namespace {

class RedisClient final : public DirectoryClient {
 public:
  explicit RedisClient(DirectoryServer server) : server_(std::move(server)) {
    // After a failure each connection tries again, and reports the cause.
    std::ignore = load_tls(server_.tls);
    links_.follow(server_, {});
  }

  void follow(const ShardMap& shards) override {
    if (std::exchange(version_, shards.version) != shards.version) links_.follow(server_, shards);
  }

  Result<std::vector<KeyRecord>> find(std::span<const Digest> keys, Deadline deadline,
                                      Status& complete) override {
    constexpr std::uint32_t kKeysPerClockRead = 4096;
    links_.clear();
    bool lacks_a_shard = false;
    for (std::uint32_t key = 0; key < keys.size(); ++key) {
      if (key % kKeysPerClockRead == 0 && Clock::now() >= deadline) return out_of_time();
      ShardLinks::Link* const link = links_.link_for(links_.is_sharded() ? slot_of(keys[key]) : 0);
      lacks_a_shard = lacks_a_shard || link == nullptr;
      if (link == nullptr) continue;
      link->commands.add_look_up(keys[key]);
      link->items.push_back(key);
    }
    if (lacks_a_shard) complete = fail(ErrorCode::Unreachable, "a shard of the directory is down");
    links_.run(deadline);

    std::vector<KeyRecord> found;
    found.reserve(keys.size());
    for (const auto& link : links_.all()) {
      const auto merged = std::ssize(found);
      if (Status read = link->outcome.and_then([&] { return add_records(*link, found); }); !read) {
        if (!links_.is_sharded()) return Failure(read.error());
        complete = std::move(read);
      }
      std::ranges::inplace_merge(found, found.begin() + merged, {}, &KeyRecord::key);
    }
    return found;
  }

  Result<std::vector<HostRecord>> hosts(Deadline deadline) override {
    if (Clock::now() >= deadline) return out_of_time();
    NPUKIT_ASSIGN(MemberList members,
                  connected(deadline, [&] { return read_members(connection_, deadline); }));
    std::vector<HostRecord> host_records;
    host_records.reserve(members.live.size());
    for (Member& member : members.live) host_records.push_back(std::move(member.host_record));
    return host_records;
  }

  Result<std::vector<IdentityRecord>> identities(Deadline deadline) override {
    return connected(deadline, [&] { return read_identities(connection_, deadline); });
  }

 private:
  // It adds those of the other keys even if the server refuses some.
  static Status add_records(ShardLinks::Link& link, std::vector<KeyRecord>& found) {
    std::string_view refusal;
    for (std::size_t command = 0; command < link.items.size(); ++command) {
      const Value& head = link.connection.reply(command)[0];
      if (head.kind == Value::Kind::Refusal) {
        if (!head.text.starts_with("WRONGTYPE")) refusal = head.text;
        continue;
      }
      NPUKIT_ASSIGN(const auto values, link.connection.items(command));
      for (const Value& value : values) {
        const auto record = LocationRecord::parse(value.text);
        if (!record || record->stamp() != link.shard.stamp) continue;
        found.push_back({link.items[command], record->holder(), record->info()});
      }
    }
    if (refusal.empty()) return {};
    // Such refusals are many while slots move, so they do not cost the connection.
    if (is_redirection(refusal)) {
      return fail(ErrorCode::Unreachable, "the key is moving to another shard of the directory");
    }
    return link.connection.refused(refusal);
  }

  [[nodiscard]] Failure out_of_time() const {
    return fail(ErrorCode::Unreachable, "no time was left to ask the directory at {}",
                endpoint_of(server_));
  }

  // An old connection that turns out to be closed says nothing about the server, so it is replaced.
  template <typename Exchange>
  std::invoke_result_t<Exchange> connected(Deadline deadline, const Exchange& exchange) {
    if (connection_.is_open()) {
      auto result = exchange();
      const RedisConnection::Fault fault = connection_.fault();
      const bool was_closed =
          fault == RedisConnection::Fault::HungUp || fault == RedisConnection::Fault::Network;
      if (result || !was_closed) return result;
    }
    NPUKIT_TRY(connection_.open(server_, deadline));
    return exchange();
  }

  DirectoryServer server_;
  RedisConnection connection_;  // It goes to the server that has the hosts.
  std::uint64_t version_ = 0;
  ShardLinks links_;
};

}  // namespace
}  // namespace directory

std::unique_ptr<DirectoryClient> DirectoryClient::make(DirectoryServer server) {
  return std::make_unique<directory::RedisClient>(std::move(server));
}

}  // namespace npukit::store
