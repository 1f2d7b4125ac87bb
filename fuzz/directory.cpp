// The directory's URL, what is stored in it, and its server's replies.
#include <netinet/in.h>
#include <sys/socket.h>

#include "harness.h"
#include "store/core/namespace_settings.h"
#include "store/core/packing.h"
#include "store/core/transport/net.h"
#include "store/tiers/remote/directory/location_record.h"
#include "store/tiers/remote/directory/member_list.h"
#include "store/tiers/remote/directory/removal_log.h"
#include "store/tiers/remote/directory/shard_watcher.h"
#include "store/tiers/remote/directory/shared_settings.h"

namespace npukit::fuzz {
namespace {

void check_url(std::string_view url) {
  auto address = store::DirectoryAddress::parse(url);
  if (!address) return;
  const std::string shown = address->shown();
  address->server.password = "another";
  require(address->shown() == shown);
  address->server.user.clear();  // One with no password after it is refused.
  const auto again = store::DirectoryAddress::parse(address->shown());
  require(again && again->shown() == address->shown() && again->master == address->master);
}

void check_stored(std::string_view bytes) {
  using namespace store::directory;
  if (const auto record = LocationRecord::parse(bytes)) {
    std::string written;
    if (const auto copy = record->copy_of({})) {
      LocationRecord::write(written, record->head(), *copy, 0);
    }
    const auto first = read_struct<std::uint64_t>(bytes.substr(sizeof(LocationRecord::Head)));
    if (const auto copy = record->copy_of({first, 1})) {
      LocationRecord::write(written, record->head(), {{MemberCopy{first, *copy}}}, 0);
    }
    require(bytes.starts_with(written));
  }
  require(slot_of(bytes) < kSlots);
  if (const auto key = KeyName::parse(bytes)) require(bytes_of(KeyName(*key)) == bytes);
  if (const auto member = decode_host(bytes, read_struct<store::Incarnation>(bytes))) {
    require(bytes.starts_with(encode_host(*member)));
  }
}

void check_entry(std::string_view bytes) {
  using namespace store::directory;
  const LogEntry entry = decode_entry(bytes);
  const auto is_in_range = [](store::WallTime time) {
    return time >= 0 && time < store::kEndOfTime;
  };
  require(is_in_range(entry.mark.time) && is_in_range(entry.testimony.left_at) &&
          is_in_range(entry.testimony.last_removal.time));
  require(std::ranges::all_of(entry.removals, is_in_range, &store::Removal::time));
  const std::string encoded = encode_entry(entry);
  require(encode_entry(decode_entry(encoded)) == encoded);
}

template <typename Record>
void check_packed(std::string_view bytes) {
  const std::string packed = store::pack(store::unpack<Record>(bytes));
  require(packed.size() <= bytes.size() + store::pack(Record{}).size() + 16);
  require(store::pack(store::unpack<Record>(packed)) == packed);
}

// A server on loopback, which says the same whatever it is asked.
class Parrot {
 public:
  Parrot() {
    auto* const named = reinterpret_cast<sockaddr*>(&address_);
    socklen_t size = sizeof address_;
    require(::bind(listener_.get(), named, size) == 0 && listen(listener_.get(), 1) == 0 &&
            getsockname(listener_.get(), named, &size) == 0);
  }

  FileDescriptor answer(store::directory::RedisConnection& connection,
                        std::string_view replies) const {
    const store::DirectoryServer server{"127.0.0.1", ntohs(address_.sin_port)};
    require(connection.open(server, store::directory::default_deadline()).has_value());
    FileDescriptor socket(accept(listener_.get(), nullptr, nullptr));
    const linger at_once{.l_onoff = 1, .l_linger = 0};  // Or closed sockets use up the ports.
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    require(write_all(socket.get(), "", replies).has_value());
    return socket;
  }

 private:
  FileDescriptor listener_{socket(AF_INET, SOCK_STREAM, 0)};
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

template <typename Read>
void check_replies(std::string_view replies, Read read) {
  static const Parrot parrot;
  store::directory::RedisConnection connection;
  const FileDescriptor server = parrot.answer(connection, replies.substr(0, 16384));
  // The replies are there already, so the deadline can be past.
  const auto answer = read(connection, store::Deadline());
  require(answer || (answer.error().code == ErrorCode::Unreachable && !connection.is_open()));
}

}  // namespace

void fuzz_directory(std::string_view input) {
  check_url(input);
  check_stored(input);
  check_entry(input);
  check_packed<store::ClusterState>(input);
  check_packed<store::NamespaceSettings>(input);
  check_packed<store::IdentityRecord>(input);
  std::ignore = store::transport::Endpoint::parse(std::string(input));  // It looks up no name.
  if (input.find("\r\n") == std::string_view::npos) return;
  check_replies(input, store::directory::read_members);
  check_replies(input, store::directory::read_identities);
  check_replies(input, [](store::directory::RedisConnection& connection, store::Deadline deadline) {
    std::vector<store::Shard> replicas;
    return connection.run({{"CLUSTER", "SLOTS"}}, deadline).and_then([&] {
      return store::directory::read_slots(connection, replicas);
    });
  });
}

}  // namespace npukit::fuzz
