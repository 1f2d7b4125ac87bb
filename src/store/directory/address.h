// Where the directory is.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit::store {

// One Redis or Valkey server, and how to log in.
struct DirectoryServer {
  std::string host;
  std::uint16_t port = 6379;
  std::string user;
  std::string password;
  std::uint32_t database = 0;

  // HOST:PORT, with an IPv6 address in brackets.
  [[nodiscard]] std::string endpoint() const;
  bool operator==(const DirectoryServer&) const = default;
};

// The passwords that a directory has if npukit started it. They are tried on a server that asks for
// one, when none was given. Either may be empty.
struct DerivedPasswords {
  std::string from_secret;
  std::string from_user_secret;  // Sent only to a server of this user, on loopback.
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
