// The directory's URL, the records, cards and addresses stored in it, and its server's replies.
#include <netinet/in.h>
#include <sys/socket.h>

#include "harness.h"
#include "store/core/transport/net.h"
#include "store/tiers/remote/directory/member_list.h"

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
  std::vector<LocationRecord> records;
  decode_records(bytes, records);
  for (const LocationRecord& record : records) {
    require(std::ranges::count(records, record.holder(), &LocationRecord::holder) == 1);
    const LocationRecord again = LocationRecord::of(record.holder(), record.info());
    require(again.is_sound() && again.info() == record.info());
  }
  if (const auto key = KeyName::parse(bytes)) require(bytes_of(KeyName(*key)) == bytes);
  if (const auto member = decode_host(bytes, read_struct<store::Incarnation>(bytes))) {
    require(bytes.starts_with(encode_host(*member)));
  }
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

void check_replies(std::string_view replies) {
  static const Parrot parrot;
  store::directory::RedisConnection connection;
  const FileDescriptor server = parrot.answer(connection, replies.substr(0, 16384));
  // The replies are there already, so the deadline can be past.
  const auto members = read_members(connection, {});
  require(members || (members.error().code == ErrorCode::Unreachable && !connection.is_open()));
}

}  // namespace

void fuzz_directory(std::string_view input) {
  check_url(input);
  check_stored(input);
  std::ignore = store::transport::Endpoint::parse(std::string(input));  // It looks up no name.
  if (input.find("\r\n") != std::string_view::npos) check_replies(input);
}

}  // namespace npukit::fuzz
