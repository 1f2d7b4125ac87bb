// Finds the directory's master by resolving its name, or by asking its sentinels.
#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "store/core/net/look_up.h"
#include "store/tiers/remote/directory/connection.h"

namespace npukit::store::directory {

// Only one thread uses it. A request to stop ends any wait.
class MasterResolver {
 public:
  MasterResolver(DirectoryAddress address, std::stop_token stop);

  // Fails with InvalidArgument if the address is for loopback only, and the server is not there.
  Status connect(RedisConnection& connection);
  // Tells whether the sentinels now name another master. An old master need not know that it is
  // one. It asks at most once a second, and briefly.
  bool master_has_moved();
  // The next connect() starts with another sentinel, in case this one is cut off from the rest.
  void switch_sentinel();

  using Addresses = Result<std::vector<net::SocketAddress>>;
  // Returns those that this host may contact, of which there is at least one.
  Addresses addresses_of(const DirectoryServer& server, Deadline deadline);

 private:
  Addresses resolve(const DirectoryServer& server, Deadline deadline);
  Status open(RedisConnection& connection, DirectoryServer server, Duration timeout,
              const DerivedPasswords& derived = {});
  Result<DirectoryServer> ask_sentinel();
  Result<DirectoryServer> ask_sentinels();

  DirectoryAddress address_;
  std::stop_token stop_;
  std::map<std::string, std::shared_ptr<net::LookUp>> look_ups_;  // These are unfinished.
  RedisConnection sentinel_;
  std::size_t current_ = 0;  // It indexes the sentinels.
  DirectoryServer master_;   // The sentinels named it.
  Deadline next_query_;
};

}  // namespace npukit::store::directory
