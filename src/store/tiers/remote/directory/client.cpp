#include "store/tiers/remote/directory/client.h"

#include <unordered_map>

#include "base/log.h"
#include "store/tiers/remote/directory/location_record.h"
#include "store/tiers/remote/directory/member_list.h"
#include "store/tiers/remote/directory/shard_links.h"
#include "store/tiers/remote/directory/shared_settings.h"

namespace npukit::store {
namespace directory {
namespace {

// One command asks for all of a group's members, which are linked in a list from the first.
class AskedKeys {
 public:
  static constexpr std::uint32_t kEnd = UINT32_MAX;

  explicit AskedKeys(std::span<const Digest> keys) : keys_(keys) {}

  // Returns false if the key's group has been asked for already.
  bool add(std::uint32_t key) {
    if (keys_[key].group_size() == 0) return true;
    next_.resize(keys_.size(), kEnd);
    const auto [last, is_first] = last_.try_emplace(keys_[key].high, key);
    if (!is_first) next_[std::exchange(last->second, key)] = key;
    return is_first;
  }
  [[nodiscard]] std::uint32_t next(std::uint32_t key) const {
    return next_.empty() ? kEnd : next_[key];
  }
  const Digest& operator[](std::uint32_t key) const { return keys_[key]; }

 private:
  std::span<const Digest> keys_;
  std::vector<std::uint32_t> next_;
  std::unordered_map<std::uint64_t, std::uint32_t> last_;
};

class RedisClient final : public DirectoryClient {
 public:
  explicit RedisClient(DirectoryServer server) : server_(std::move(server)) {
    // After a failure each connection tries again.
    if (const Status loaded = load_tls(server_.tls); !loaded) {
      log(LogLevel::Warning,
          "this process cannot use the directory, and misses other hosts' keys: {}",
          loaded.error().message);
    }
    links_.follow(server_, {});
  }

  void follow(const ShardMap& shards) override {
    if (std::exchange(version_, shards.version) != shards.version) links_.follow(server_, shards);
  }

  Result<std::vector<KeyRecord>> find(std::span<const Digest> keys, Deadline deadline,
                                      Status& complete) override {
    constexpr std::uint32_t kKeysPerClockRead = 4096;
    links_.clear();
    AskedKeys asked(keys);
    bool lacks_a_shard = false;
    for (std::uint32_t key = 0; key < keys.size(); ++key) {
      if (key % kKeysPerClockRead == 0 && Clock::now() >= deadline) return out_of_time();
      if (!asked.add(key)) continue;
      const Digest name = keys[key].group();
      ShardLinks::Link* const link = links_.link_for(links_.is_sharded() ? slot_of(name) : 0);
      lacks_a_shard = lacks_a_shard || link == nullptr;
      if (link == nullptr) continue;
      link->commands.add_look_up(name);
      link->items.push_back(key);
    }
    if (lacks_a_shard) complete = fail(ErrorCode::Unreachable, "a shard of the directory is down");
    links_.run(deadline);

    std::vector<KeyRecord> found;
    found.reserve(keys.size());
    for (const auto& link : links_.all()) {
      Status read = link->outcome.and_then([&] { return add_records(*link, asked, found); });
      if (!read) {
        if (!links_.is_sharded()) return Failure(read.error());
        complete = std::move(read);
      }
    }
    if (!std::ranges::is_sorted(found, {}, &KeyRecord::key)) {
      std::ranges::stable_sort(found, {}, &KeyRecord::key);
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
  static Status add_records(ShardLinks::Link& link, const AskedKeys& asked,
                            std::vector<KeyRecord>& found) {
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
        if (!record || record->head().stamp != link.shard.stamp) continue;
        for (std::uint32_t key = link.items[command]; key != AskedKeys::kEnd;
             key = asked.next(key)) {
          if (const auto copy = record->copy_of(asked[key])) {
            found.push_back({key, record->head().holder, *copy});
          }
        }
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
