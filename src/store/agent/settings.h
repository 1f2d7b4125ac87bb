#pragma once

#include <optional>

#include "npukit/cluster.h"
#include "store/core/transport/server.h"
#include "store/tiers/remote/directory/address.h"

namespace npukit::store {

struct AgentSettings {
  static Result<AgentSettings> from(AgentOptions options);

  [[nodiscard]] bool follows_directory() const { return options.listen == "auto"; }
  // `local_host` is this end of the connection to the directory.
  [[nodiscard]] ServerOptions server(std::uint64_t pool_id, const std::string& local_host) const;
  // Returns the address that peers are told, given the one that the server has bound.
  [[nodiscard]] std::string advertised(const std::string& bound,
                                       const std::string& local_host) const;

  AgentOptions options;
  Security security;  // Unlike the options, it may have the user's own secret.
  std::optional<DirectoryAddress> directory;
  std::string
      cluster_name;  // It is the one given, else the directory's URL, and empty with neither.
};

}  // namespace npukit::store
