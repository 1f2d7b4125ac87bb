// Where the directory is.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "store/core/cluster_records.h"

namespace npukit::store {

// HOST:PORT, with an IPv6 address in brackets.
std::string endpoint_of(const DirectoryServer& server);

// The passwords that a directory has if npukit started it. They are tried on a server that asks for
// one, when none was given. Either may be empty.
struct DerivedPasswords {
  std::string from_secret;
  std::string from_user_secret;  // Sent only to a server of this user, on loopback.
  // Whoever runs a directory can clear its cluster, and any user can take a port on loopback.
  bool refuses_other_users = false;
};

struct DirectoryAddress {
  // redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], also valkey://, or
  // redis+sentinel://[[USER]:PASSWORD@]HOST:PORT[,HOST:PORT...]/MASTER[/DATABASE].
  // Sentinels that ask for a password are given the master's, unless the URL ends in
  // ?sentinel_password=PASSWORD[&sentinel_user=USER]. No error repeats a password.
  static Result<DirectoryAddress> parse(std::string_view url);
  // The URL without its password, for logs.
  [[nodiscard]] std::string shown() const;

  DirectoryServer server;  // With sentinels, all but its host and port.
  std::vector<DirectoryServer> sentinels;
  std::string master;
  DerivedPasswords derived;
  // Set for a host that would have to serve the directory's network with no secret and no TLS. A
  // server beyond loopback is then never contacted, and this is the reason given.
  std::string why_loopback_only;
};

}  // namespace npukit::store
