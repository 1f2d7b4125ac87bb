#include "store/tiers/remote/directory/client.h"

#include "store/tiers/remote/directory/connection.h"
#include "store/tiers/remote/directory/member_list.h"
#include "store/tiers/remote/directory/shared_settings.h"

namespace npukit::store {
namespace directory {
namespace {

// A longer look-up is a pipeline, since a server limits the arguments of one command.
constexpr std::size_t kKeysPerCommand = 4096;

class RedisClient final : public DirectoryClient {
 public:
  explicit RedisClient(DirectoryServer server) : server_(std::move(server)) {}

  Result<std::vector<KeyRecord>> find(std::span<const Digest> keys, Deadline deadline) override {
    if (keys.empty()) return std::vector<KeyRecord>();
    commands_.clear();
    for (std::size_t first = 0; first < keys.size(); first += kKeysPerCommand) {
      if (Clock::now() >= deadline) return out_of_time();
      commands_.add("MGET", keys.subspan(first, std::min(kKeysPerCommand, keys.size() - first)));
    }
    NPUKIT_TRY(connected(deadline, [&] { return connection_.run(commands_, deadline); }));

    std::vector<KeyRecord> found;
    std::uint32_t key = 0;
    for (std::size_t command = 0; command < commands_.count(); ++command) {
      NPUKIT_ASSIGN(const auto values,
                    connection_.items(command, std::min(kKeysPerCommand, keys.size() - key)));
      for (const Value& value : values) {
        decode_records(value.text, records_);
        for (const LocationRecord& record : records_) {
          if (!record.is_held()) continue;
          if (found.empty()) found.reserve(keys.size() - key);
          found.push_back({key, record.holder(), record.info()});
        }
        ++key;
      }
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

  const DirectoryServer server_;
  RedisConnection connection_;
  Commands commands_;
  std::vector<LocationRecord> records_;
};

}  // namespace
}  // namespace directory

std::unique_ptr<DirectoryClient> DirectoryClient::make(DirectoryServer server) {
  return std::make_unique<directory::RedisClient>(std::move(server));
}

}  // namespace npukit::store
