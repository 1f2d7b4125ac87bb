#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "store/core/cluster_records.h"

namespace npukit::store {

// Returns HOST:PORT, with an IPv6 address in brackets.
std::string endpoint_of(const DirectoryServer& server);

// A directory that npukit started has one of these passwords. They are tried on a server that asks
// for one, when none was given. Either may be empty.
struct DerivedPasswords {
  std::string from_secret;
  std::string from_user_secret;  // It is sent only to a server of this user, on loopback.
  // Whoever runs a directory can clear its cluster, and any user can take a port on loopback.
  bool refuses_other_users = false;
};

struct DirectoryAddress {
  // Takes redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], also valkey://, or
  // redis+sentinel://[[USER]:PASSWORD@]HOST:PORT[,HOST:PORT...]/MASTER[/DATABASE]. Sentinels that
  // ask for a password are given the master's, unless the URL ends in
  // ?sentinel_password=PASSWORD[&sentinel_user=USER]. With rediss or valkeys, every link
  // uses TLS. No error repeats a password.
  static Result<DirectoryAddress> parse(std::string_view url);
  // Returns the URL without its password, for logs.
  [[nodiscard]] std::string shown() const;
  // It is the same, but does not change when TLS is turned on.
  [[nodiscard]] std::string name() const;

  DirectoryServer server;  // With sentinels, its host and port are unused.
  std::vector<DirectoryServer> sentinels;
  std::string master;
  DerivedPasswords derived;
  // It is set for a host that would have to serve the directory's network with no secret and no
  // TLS. A server beyond loopback is then never contacted, and this is the reason given.
  std::string why_loopback_only;
};

}  // namespace npukit::store
